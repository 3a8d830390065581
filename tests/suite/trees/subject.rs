//! A plan, as a program of the library's.

use costate::{SNode, ndarray::Array2, prelude::*};

use super::{
    model::{parameter, weight},
    plan::{FIELDS, Kind, LIST_LEN, LISTS, Level, POINTS, Plan, Step, positions},
};
use crate::support::field_of;

type Index = Vec<Expr<i32>>;
pub type Launch<'a> = Box<dyn Fn() -> Result<()> + 'a>;

pub struct Subject<'a> {
    rt: &'a Runtime,
    plan: &'a Plan,
    pub parameters: Field<f64>,
    pub fields: [Field<f64>; FIELDS],
    pub lists: Field<f64>,
    pub loss: Field<f64>,
}

fn child<'a>(parent: SNode<'a>, kind: Kind, shape: &[usize]) -> SNode<'a> {
    match kind {
        Kind::Dense => parent.dense(shape),
        Kind::Bitmasked => parent.bitmasked(shape),
        Kind::Pointer => parent.pointer(shape),
    }
}

fn declare(rt: &Runtime, plan: &Plan, levels: &[Level]) -> Result<[Field<f64>; 2]> {
    rt.tree(|root| {
        let (last, above) = levels.split_last().unwrap();
        let level = |parent, level: &Level| {
            let node = child(parent, level.kind, &level.shape).order(&level.order);
            if plan.has_ballast && level.kind == Kind::Pointer {
                node.dense([256]).place::<Matrix<f64, 4, 4>>("ballast");
            }
            node
        };
        let parent = above.iter().fold(root, level);
        let leaf = || {
            let leaf = level(parent, last).offset(&plan.offset);
            if plan.is_apart { leaf.apart() } else { leaf }
        };
        let first = leaf();
        let second = if plan.has_sibling && last.kind == Kind::Dense { leaf() } else { first };
        [first.place("x"), second.place("y")]
    })
}

impl<'a> Subject<'a> {
    pub fn new(rt: &'a Runtime, plan: &'a Plan) -> Result<Self> {
        let ([x, y], [z, _]) =
            (declare(rt, plan, &plan.trees[0])?, declare(rt, plan, &plan.trees[1])?);
        let (kind, chunk) = plan.lists;
        let lists =
            rt.tree(|root| child(root, kind, &[LISTS]).dynamic(LIST_LEN, chunk).place("lists"))?;
        let parameters = field_of(rt, "p", &Vec::from_iter((0..POINTS).map(parameter)))?;
        let subject =
            Self { rt, plan, parameters, fields: [x, y, z], lists, loss: rt.field("loss", [])? };
        for k in 0..plan.initial {
            rt.set(x, &subject.coordinates(&plan.point(k))[..], parameter(k))?;
        }
        Ok(subject)
    }

    pub fn coordinates(&self, position: &[usize]) -> Index {
        position
            .iter()
            .zip(&self.plan.offset)
            .map(|(&at, start)| (at as i32 + start).into())
            .collect()
    }

    /// Gives the cells of the cube at a point, each with its weight.
    fn cubes(&self, width: usize) -> Result<impl Fn(Expr<i32>) -> Vec<(Index, f64)> + use<>> {
        let (plan, rank) = (self.plan, self.plan.offset.len());
        let corners = self.rt.field::<i32>("corners", [POINTS, rank])?;
        let corner =
            |(k, axis): (usize, usize)| plan.cube(k, width).0[axis] as i32 + plan.offset[axis];
        self.rt.write(corners, &Array2::from_shape_fn((POINTS, rank), corner))?;
        let steps = positions(&plan.cube(0, width).1);
        Ok(move |k| {
            let cell =
                |step: &[usize]| (0..rank).map(|axis| corners.at((k, axis)) + step[axis]).collect();
            steps.iter().map(|step| (cell(step), weight(step))).collect()
        })
    }

    fn position(&self, cell: Cell) -> Index {
        self.plan.offset.iter().enumerate().map(|(axis, &start)| cell[axis] - start).collect()
    }

    fn weight(&self, cell: Cell) -> Expr<f64> {
        self.position(cell)
            .iter()
            .fold(1.0.into(), |weight, at| 0.7 * weight + 0.11 * at.cast::<f64>())
    }

    fn kernel(&self, body: impl Fn()) -> Result<Launch<'a>> {
        let kernel = self.rt.kernel("step", body)?;
        Ok(Box::new(move || kernel.launch(())))
    }

    pub fn step(&self, step: Step) -> Result<Launch<'a>> {
        let (&Self { rt, plan, parameters: p, fields, lists, .. }, points) = (self, self.cubes(1)?);
        let point = |k| points(k).remove(0).0;
        let on_host = |k| self.coordinates(&plan.point(k));
        let for_chosen =
            |body: &dyn Fn(Expr<i32>)| parallel(POINTS, |k| when(p.at(k).gt(-0.3), || body(k)));
        match step {
            Step::Scatter(x, width) => {
                let cubes = self.cubes(width)?;
                self.kernel(|| {
                    for_chosen(&|k| {
                        cubes(k).iter().for_each(|(at, w)| fields[x].add(&at[..], *w * p.at(k)))
                    });
                })
            }
            Step::Gather(x, width) => {
                let cubes = self.cubes(width)?;
                self.kernel(|| {
                    parallel(POINTS, |k| {
                        let terms = cubes(k).into_iter().map(|(at, w)| w * fields[x].at(&at[..]));
                        p.add(k, 0.3 * terms.fold(Expr::zero(), |sum, term| sum + term).sin());
                    });
                })
            }
            Step::Place(x) => {
                let firsts = Vec::from_iter((0..POINTS).map(|k| plan.is_first_at_its_cell(k)));
                let is_first = field_of(rt, "is_first", &firsts)?;
                self.kernel(|| {
                    parallel(POINTS, |k| {
                        when(is_first.at(k), || fields[x].set(&point(k)[..], p.at(k).sin()))
                    });
                })
            }
            Step::Map(x, y) => self.kernel(|| {
                let (x, y) = (fields[x], fields[y]);
                parallel_over(x, |cell| {
                    x.set(cell, x.at(cell).cos() + self.weight(cell) * y.at(cell))
                });
            }),
            Step::Spread(x, y, shift) => self.kernel(|| {
                parallel_over(fields[y], |cell| {
                    let last = plan.offset.len() - 1;
                    let mut to: Index = (0..=last).map(|axis| cell[axis]).collect();
                    to[last] = (to[last] + shift).min(fields[x].range(last).end - 1);
                    fields[x].add(&to[..], fields[y].at(cell).sin());
                });
            }),
            Step::Mirror(x, y) => self.kernel(|| {
                parallel_over(fields[y], |cell| fields[x].set(cell, fields[y].at(cell).cos()));
            }),
            Step::Stripe(x) => {
                let x = fields[x];
                let all = rt.tree(|root| {
                    root.dense(plan.extent()).offset(&plan.offset).place::<i32>("all")
                })?;
                self.kernel(|| {
                    parallel_over(all, |cell| {
                        let sum =
                            self.position(cell).into_iter().fold(Expr::zero(), |sum, at| sum + at);
                        when((sum % 7).eq(3), || x.add(cell, p.at(0)));
                        when((sum % 7).eq(3), || x.set(cell, x.at(cell).sin()));
                    });
                })
            }
            Step::Prune(x) => self.kernel(|| {
                let x = fields[x];
                parallel_over(x, |cell| when(x.at(cell).gt(0.45), || x.deactivate(cell)));
            }),
            Step::Test(x) => self.kernel(|| {
                parallel(POINTS, |k| {
                    p.set(k, p.at(k) * select::<f64>(fields[x].is_active(&point(k)[..]), 1.1, 0.9))
                });
            }),
            Step::Seed(x) => self.kernel(|| {
                let x = fields[x];
                parallel(POINTS, |k| {
                    when(!x.is_active(&point(k)[..]), || x.set(&point(k)[..], 1.0))
                });
            }),
            Step::Set(x, k) => {
                let at = on_host(k);
                Ok(Box::new(move || rt.set(fields[x], &at[..], 0.25)))
            }
            Step::Activate(x, k) => {
                let at = on_host(k);
                Ok(Box::new(move || rt.activate(&fields[x], &at[..])))
            }
            Step::Deactivate(x, k) => {
                let at = on_host(k);
                Ok(Box::new(move || rt.deactivate(&fields[x], &at[..])))
            }
            Step::Clear(x) => Ok(Box::new(move || rt.deactivate_all(&fields[x]))),
            Step::Copy(x, y) => Ok(Box::new(move || rt.copy(fields[y], fields[x]))),
            Step::Append => {
                self.kernel(|| for_chosen(&|k| _ = lists.append(k % LISTS, p.at(k).sin())))
            }
            Step::MapLists => self.kernel(|| {
                parallel_over(lists, |cell| lists.set(cell, lists.at(cell).cos() + p.at(1)))
            }),
            Step::EmptyList(list) => self.kernel(|| lists.deactivate(list)),
            Step::Poke(list, at) => self.kernel(|| lists.set((list, at), p.at(2))),
        }
    }

    pub fn measure(&self) -> Result<Launch<'a>> {
        let &Self { parameters, fields, lists, loss, .. } = self;
        self.kernel(|| {
            loss.set((), 0.0);
            for x in fields {
                parallel_over(x, |cell| loss.add((), self.weight(cell) * x.at(cell).cos()));
            }
            parallel_over(lists, |cell| loss.add((), lists.at(cell).cos()));
            parallel(POINTS, |k| loss.add((), parameters.at(k).sin()));
        })
    }
}
