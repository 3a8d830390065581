//! Dense SNodes, and the host's ways into and out of them.

use costate::{
    SNode,
    ndarray::{Array, ArrayD, Dimension, ShapeBuilder, array, s},
    prelude::*,
};

use crate::support::*;

conformance! {
    fn every_rank_is_row_major_from_its_offset(rt: &Runtime) -> Result<()> {
        let label = rt.kernel("label", |x: Field<i32>| {
            parallel_over(x, |cell| {
                x.add(
                    cell,
                    (0..8).map(|axis| cell[axis] * 5i32.pow(axis as u32)).sum::<Expr<i32>>(),
                )
            });
        })?;
        for rank in 0..=8 {
            let (shape, offset) =
                (&[3, 2, 1, 2, 2, 1, 2, 3][..rank], &[-2, 0, 1, -1, 0, -2, 0, -1][..rank]);
            let x = rt.tree(|root| root.dense(shape).offset(offset).place("x"))?;
            label.launch(x)?;
            let expected = ArrayD::from_shape_fn(shape, |at| {
                let coordinates = at.slice().iter().zip(offset).map(|(&k, first)| k as i32 + first);
                coordinates.rev().fold(0, |label, coordinate| 5 * label + coordinate)
            });
            assert_eq!(rt.read(x)?, expected);
        }
        Ok(())
    }

    fn fields_of_mixed_types_share_cells_together_or_apart(rt: &Runtime) -> Result<()> {
        for apart in [false, true] {
            let (flag, position, id, stress, count) = rt.tree(|root| {
                let block = root.dense([21]);
                let block = if apart { block.apart() } else { block };
                let (flag, position) =
                    (block.place::<bool>("flag"), block.place::<Vec3>("position"));
                let (id, stress) = (block.place::<i64>("id"), block.place::<Mat2>("stress"));
                (flag, position, id, stress, block.place::<u32>("count"))
            })?;
            let update = rt.kernel("update", || {
                parallel(21, |i| {
                    when(flag.at(i), || stress.set(i, position.at(i).z() * Mat2::identity()));
                    id.add(i, i.cast::<i64>() << 40);
                });
            })?;
            let positions = scramble(rt, position, 0)?;
            rt.fill(count, u32::MAX)?;
            rt.write(flag, &Array::from_shape_fn(21, |i| i % 3 == 0))?;
            rt.fill(id, -1)?;
            update.launch(())?;

            assert_eq!(rt.read(position)?, positions);
            assert_eq!(contents(rt, count)?, [u32::MAX; 21]);
            assert_eq!(rt.get(id, 20)?, (20 << 40) - 1);
            let expected = |(i, r, c)| if i % 3 == 0 && r == c { positions[[i, 2]] } else { 0.0 };
            assert_eq!(rt.read(stress)?, Array::from_shape_fn((21, 2, 2), expected).into_dyn());
        }
        Ok(())
    }

    fn derivatives_in_f64_do_not_depend_on_the_layout(rt: &Runtime) -> Result<()> {
        for apart in [false, true] {
            let (x, steps, v) = rt.tree(|root| {
                let block = root.dense([3, 7]).offset([-1, -3]);
                let block = if apart { block.apart() } else { block };
                let x = block.place::<Vector<f64, 2>>("x");
                (x, block.place::<i32>("steps"), block.place::<f64>("v"))
            })?;
            let loss = rt.field::<f64>("loss", [])?;
            let advance = rt.kernel("advance", || {
                parallel_over(x, |cell| {
                    steps.add(cell, 1);
                    v.add(cell, x.at(cell).product().sin() * steps.at(cell).cast::<f64>());
                    x.set(cell, x.at(cell) * v.at(cell).cos());
                    loss.add((), x.at(cell).sum());
                });
            })?;
            scramble(rt, x, 0)?;
            assert_consistent(rt, &[&x], loss, || {
                advance.launch(())?;
                // A host write to one field of the cells leaves the other's derivative alone.
                scramble(rt, v, 9)?;
                (0..2).try_for_each(|_| advance.launch(()))
            })?;
        }
        Ok(())
    }

    fn large_arrays_of_every_layout_reach_their_cells_and_come_back(rt: &Runtime) -> Result<()> {
        // Enough for several threads and for two pieces of a GPU's staging buffer, and a multiple of nothing.
        const CELLS: usize = 2_900_003;
        fn check<E: Element<Scalar = f32>>(rt: &Runtime, field: Field<E>) -> Result<()> {
            let shape = rt.shape(&field)?;
            let (cells, width) = (shape[0], shape[1..].iter().product::<usize>());
            let scalars = (0..cells * width).map(|number| number as f32).collect();
            let values = costate::ndarray::ArrayD::from_shape_vec(shape, scalars).unwrap();
            rt.write(field, &values)?;
            for (cell, k) in [(0, 0), (513, width / 2), (cells / 2 + 1, 0), (cells - 1, width - 1)] {
                assert_eq!(rt.get(field.component(k), cell)?, (cell * width + k) as f32);
            }
            assert!(rt.read(field)?.as_slice() == values.as_slice());
            Ok(())
        }
        check(rt, rt.field::<f32>("scalars", [CELLS])?)?;
        check(rt, rt.field::<Vec3>("padded", [CELLS])?)?;
        check(rt, rt.tree(|root| root.dense([CELLS]).apart().place::<Vec3>("planar"))?)?;
        for is_apart in [false, true] {
            let (mass, x) = rt.tree(|root| {
                let node = root.dense([20_001]);
                let node = if is_apart { node.apart() } else { node };
                (node.place::<f64>("mass"), node.place::<Vec2>("x"))
            })?;
            rt.fill(mass, 2.0)?;
            check(rt, x)?;
            assert_eq!(rt.read(mass)?.sum(), 40_002.0);
        }
        Ok(())
    }

    fn large_compact_nested_and_sparse_fields_move_as_small_ones_do(rt: &Runtime) -> Result<()> {
        // Halves hold these values exactly.
        let values = Array::from_shape_fn((264, 272), |(i, j)| ((7 * i + j) % 1000) as f32).into_dyn();
        let pair = |node: SNode| (node.place_as::<f32>("x", Format::F16), node.place::<f32>("y"));
        let compact = rt.tree(|root| pair(root.dense([264, 272])))?;
        let nested = rt.tree(|root| pair(root.dense([33, 34]).dense([8, 8]).order([1, 0])))?;
        let sparse = rt.tree(|root| pair(root.pointer([33, 34]).dense([8, 8])))?;
        for (x, y) in [compact, nested, sparse] {
            rt.write(y, &(&values + 1.0))?;
            rt.write(x, &values)?;
            assert_eq!(rt.get(x, (263, 9))?, values[[263, 9]]);
            assert!(rt.read(x)? == values && rt.read(y)? == &values + 1.0);

            let tape = rt.record(&[&x, &y], || rt.set(x, (0, 0), 1.0))?;
            // No half holds these. The first is zero, as is the slope of the cell that was set.
            let weights = &values * 1.001;
            let gradient = tape.vjp(&Seed::new(x, &weights))?;
            assert!(gradient.read(x)? == weights);
            assert!(gradient.read(y)?.iter().all(|&slope| slope == 0.0));
        }
        let (flags, pattern) = (rt.field::<bool>("flags", [264, 272])?, values.mapv(|own| own % 3.0 == 0.0));
        rt.write(flags, &pattern)?;
        assert_eq!(rt.get(flags, (263, 11))?, pattern[[263, 11]]);
        assert!(rt.read(flags)? == pattern);
        Ok(())
    }

    fn a_large_seed_leaves_the_other_fields_of_its_cells_at_zero(rt: &Runtime) -> Result<()> {
        const CELLS: usize = 33_001;
        for is_apart in [false, true] {
            let (x, y) = rt.tree(|root| {
                let node = root.dense([CELLS]);
                let node = if is_apart { node.apart() } else { node };
                (node.place::<f32>("x"), node.place::<f32>("y"))
            })?;
            // The seed then gets a buffer from the pool that is not zeros.
            (1..3).try_for_each(|salt| scramble(rt, y, salt).map(drop))?;
            let weights = scramble(rt, x, 0)?;
            let tape = rt.record(&[&x, &y], || rt.set(x, 0, 1.0))?;
            let gradient = tape.vjp(&Seed::new(x, &weights))?;
            assert!(gradient.read(x)?.iter().skip(1).eq(weights.iter().skip(1)));
            assert!(gradient.read(y)?.iter().all(|&slope| slope == 0.0));
        }
        Ok(())
    }

    fn views_of_any_strides_are_written_by_position(rt: &Runtime) -> Result<()> {
        let x = rt.field::<Vector<i32, 2>>("x", [3])?;
        let source = Array::from_shape_fn((7, 6), |(r, c)| (10 * r + c) as i32);
        let fortran = Array::from_shape_fn((3, 2).f(), |(r, c)| (10 * r + c) as i32);
        let row = array![4, 5];
        for view in [
            source.slice(s![1..;2, ..;3]),
            source.slice(s![..3;-1, 4..;-1]),
            source.slice(s![..2, ..3]).reversed_axes(),
            fortran.view(),
            row.broadcast((3, 2)).unwrap(),
        ] {
            rt.write(x, &view)?;
            assert_eq!(rt.read(x)?, view.into_dyn());
        }
        Ok(())
    }

    fn the_host_sets_copies_and_reads_in_order_with_launches(rt: &Runtime) -> Result<()> {
        let x = rt.tree(|root| root.dense([3]).offset([-1]).place::<Vec2>("x"))?;
        let y = rt.field_like::<Vec2>("y", &x)?;
        let double = rt.kernel("double", || parallel_over(x, |i| x.set(i, 2.0 * x.at(i))))?;
        rt.fill(x, [1.0, 2.0])?;
        double.launch(())?;
        rt.set(x, -1, [5.0, 6.0])?;
        rt.copy(x, y)?;
        double.launch(())?;
        rt.copy(x.component(0), x.component(1))?;
        assert_eq!(contents(rt, y)?, [5.0, 6.0, 2.0, 4.0, 2.0, 4.0]);
        assert_eq!(contents(rt, x)?, [10.0, 10.0, 4.0, 4.0, 4.0, 4.0]);
        assert_eq!(rt.get(y.component(1), -1)?, 6.0);
        Ok(())
    }

    fn an_empty_field_is_as_good_as_any(rt: &Runtime) -> Result<()> {
        let (x, loss) = (rt.field::<Vec2>("x", [3, 0])?, rt.field::<f32>("loss", [])?);
        let measure =
            rt.kernel("measure", || parallel_over(x, |i| loss.add((), x.at(i).norm())))?;
        rt.fill(x, [1.0, 1.0])?;
        rt.write(x, &Array::zeros((3, 0, 2)))?;
        let tape = rt.record(&[&x], || measure.launch(()))?;
        assert_eq!(tape.gradient(loss)?.read(x)?.shape(), [3, 0, 2]);
        let peek = rt.kernel("peek", |i: Expr<i32>| loss.set((), x.at((i, i)).x()))?;
        assert_refused(peek.launch(0).and_then(|()| rt.synchronise()), &["outside 0..0"]);
        Ok(())
    }

    fn a_snapshot_restores_its_own_fields_any_number_of_times(rt: &Runtime) -> Result<()> {
        let (x, neighbour) = rt.tree(|root| {
            let block = root.dense([2]);
            (block.place::<f32>("x"), block.place::<i32>("neighbour"))
        })?;
        let y = field_of(rt, "y", &[7, 8])?;
        rt.fill(x, 1.0)?;
        let snapshot = rt.save(&[&x, &y])?;
        for round in 0..3 {
            rt.restore(&snapshot)?;
            assert_eq!((contents(rt, x)?, contents(rt, y)?), (vec![1.0; 2], vec![7, 8]));
            assert_eq!(contents(rt, neighbour)?, [round; 2]);
            rt.set(x, 0, 9.0)?;
            rt.set(y, 1, 9)?;
            rt.fill(neighbour, round + 1)?;
        }
        Ok(())
    }

    fn freeing_ends_a_whole_tree_and_no_other(rt: &Runtime) -> Result<()> {
        let (x, sibling) = rt.tree(|root| {
            (root.dense([4]).place::<f32>("x"), root.dense([2]).place::<f32>("sibling"))
        })?;
        let other = rt.field::<f32>("other", [4])?;
        let bump =
            rt.kernel("bump", |field: Field<f32>| parallel_over(field, |i| field.add(i, 1.0)))?;
        let capture = rt.kernel("capture", || x.set(0, 1.0))?;
        bump.launch(x)?;
        bump.launch(other)?;
        let snapshot = rt.save(&[&other, &x])?;
        rt.free(&x)?;
        let fresh = rt.field::<f32>("fresh", [4])?;

        assert_refused(rt.read(sibling), &["`sibling`", "freed", &line("rt.read")]);
        assert_refused(bump.launch(x), &["`x`", "kernel `bump`", "freed", &line("bump.launch")]);
        assert_refused(capture.launch(()), &["`x`", "kernel `capture`", "freed"]);
        assert_refused(rt.free(&x), &["freed"]);
        bump.launch(other)?;
        assert_refused(rt.restore(&snapshot), &["`x`", "freed"]);
        assert_eq!((contents(rt, other)?, contents(rt, fresh)?), (vec![2.0; 4], vec![0.0; 4]));
        Ok(())
    }

    fn a_tape_outlives_the_scratch_fields_that_it_recorded(rt: &Runtime) -> Result<()> {
        let (x, loss) = (field_of(rt, "x", &[1.0f32, 2.0])?, rt.field::<f32>("loss", [])?);
        let tape = rt.record(&[&x], || {
            let scratch = rt.field::<f32>("scratch", [2])?;
            rt.copy(x, scratch)?;
            sum_into(rt, loss, 2, |i| scratch.at(i).powi(3))?.launch(())?;
            rt.free(&scratch)
        })?;
        assert_slopes(&tape, loss, x, &[3.0, 12.0])
    }

    fn an_array_that_fits_when_transposed_says_so(rt: &Runtime) -> Result<()> {
        let x = rt.field::<Vec2>("x", [4, 3])?;
        for (shape, ending) in [
            (&[2, 3, 4][..], "it fits when transposed, with `.t()`"),
            (&[3, 4, 2], "it fits when transposed, with `.permuted_axes([1, 0, 2])`"),
            (&[3, 2, 4], "it fits when transposed, with `.permuted_axes([2, 0, 1])`"),
            (&[3, 4], "but the array has [3, 4]"),
            (&[3, 4, 2, 1], "but the array has [3, 4, 2, 1]"),
        ] {
            let error = rt.write(x, &costate::ndarray::ArrayD::zeros(shape)).unwrap_err();
            assert!(error.to_string().ends_with(ending), "{error}");
        }
        Ok(())
    }

    fn bad_shapes_and_coordinates_are_refused(rt: &Runtime) -> Result<()> {
        assert_refused(rt.field::<f32>("deep", [1; 9]), &["`deep`", "9 axes"]);
        assert_refused(rt.field::<f32>("long", [usize::MAX]), &["`long`", "must be below"]);
        assert_refused(rt.field::<f32>("vast", [1 << 29; 8]), &["`vast`", "16 TiB"]);
        assert_refused(rt.field::<f32>("large", [1 << 20; 2]), &["no room"]);
        assert_refused(rt.field::<Matrix<f32, 12, 12>>("wide", []), &["`wide`", "144 scalars"]);
        let offset =
            |first: &[i32]| rt.tree(|root| root.dense([2]).offset(first).place::<f32>("x"));
        assert_refused(offset(&[0, 0]), &["`x`", "offset has 2 axes"]);
        assert_refused(offset(&[i32::MAX]), &["`x`", "must be below"]);

        let x = offset(&[-1])?;
        assert_refused(rt.write(x, &array![[1.0, 2.0]]), &["`x`", "[2]", "[1, 2]"]);
        assert_refused(rt.get(x, 1), &["`x`", "-1..1"]);
        assert_refused(rt.set(x, (0, 0), 1.0), &["`x`", "[0, 0]"]);
        assert_refused(rt.get(x, 1usize << 32), &["`x`", "i32"]);
        assert_refused(rt.copy(x, offset(&[0])?), &["coordinates"]);
        assert_refused(rt.read(x.component(1)), &["past the end"]);
        assert_usable(rt)
    }
}
