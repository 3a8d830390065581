//! The attributes of an element, laid over those of its defaults, as numbers and keywords.

use super::xml::Element;
use crate::{error::Result, model::Softness};

pub const DEFAULT_SOFTNESS: Softness =
    Softness { solref: [0.02, 1.0], solimp: [0.9, 0.95, 0.001, 0.5, 2.0] };

pub struct Attributes<'a> {
    /// Later ones override earlier ones.
    pub layers: Vec<&'a Element>,
    /// The one that errors name, unless a single value is at fault.
    pub element: &'a Element,
}

impl<'a> Attributes<'a> {
    pub fn of(element: &'a Element) -> Self {
        Self::layered([element], element)
    }

    pub fn layered(layers: impl IntoIterator<Item = &'a Element>, element: &'a Element) -> Self {
        Self { layers: layers.into_iter().inspect(|layer| layer.mark_read()).collect(), element }
    }

    /// Each layer's value.
    fn values(&self, name: &str) -> Vec<(&'a Element, &'a str)> {
        self.layers.iter().filter_map(|&layer| Some((layer, layer.get(name)?))).collect()
    }

    /// Accepts attributes that have no bearing on the physics.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.values(name);
        }
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.values(name).pop().map(|(_, text)| text).filter(|text| !text.is_empty())
    }

    pub fn name(&self) -> String {
        self.text("name").unwrap_or_default().into()
    }

    pub fn require<V>(&self, name: &str, value: Option<V>) -> Result<V> {
        value.ok_or_else(|| self.element.invalid(format!("`{name}` is missing")))
    }

    pub fn required_text(&self, name: &str) -> Result<&'a str> {
        self.require(name, self.text(name))
    }

    /// The numbers of each layer that has any.
    fn lists(&self, name: &str) -> Result<Vec<(&'a Element, Vec<f64>)>> {
        let mut lists = Vec::new();
        for (layer, text) in self.values(name) {
            let number = |word: &str| {
                let number = word.parse().ok().filter(|number: &f64| number.is_finite());
                number.ok_or_else(|| {
                    layer.invalid(format!("`{word:.40}` in `{name}` is not a finite number"))
                })
            };
            let numbers: Vec<f64> = text.split_whitespace().map(number).collect::<Result<_>>()?;
            if !numbers.is_empty() {
                lists.push((layer, numbers));
            }
        }
        Ok(lists)
    }

    pub fn list(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.lists(name)?.pop().map(|(_, numbers)| numbers).unwrap_or_default())
    }

    /// Exactly `N` numbers.
    pub fn array<const N: usize>(&self, name: &str) -> Result<Option<[f64; N]>> {
        let Some((layer, numbers)) = self.lists(name)?.pop() else { return Ok(None) };
        let wrong = |_| layer.invalid(format!("`{name}` has {} numbers, not {N}", numbers.len()));
        numbers.as_slice().try_into().map(Some).map_err(wrong)
    }

    /// Lets each layer replace as many of the first entries as it has numbers.
    pub fn overlay(&self, name: &str, entries: &mut [f64]) -> Result<()> {
        for (layer, numbers) in self.lists(name)? {
            let (count, most) = (numbers.len(), entries.len());
            layer.ensure(count <= most, format!("`{name}` has {count} numbers, not {most}"))?;
            entries[..count].copy_from_slice(&numbers);
        }
        Ok(())
    }

    /// Up to `N` numbers, and the defaults for the rest.
    pub fn padded<const N: usize>(&self, name: &str, mut default: [f64; N]) -> Result<[f64; N]> {
        self.overlay(name, &mut default)?;
        Ok(default)
    }

    pub fn optional_number(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.array(name)?.map(|[number]| number))
    }

    pub fn required_number(&self, name: &str) -> Result<f64> {
        self.require(name, self.optional_number(name)?)
    }

    pub fn number(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.optional_number(name)?.unwrap_or(default))
    }

    pub fn non_negative(&self, name: &str, default: f64) -> Result<f64> {
        let number = self.number(name, default)?;
        self.element.ensure(number >= 0.0, format!("`{name}` is negative"))?;
        Ok(number)
    }

    pub fn positive(&self, name: &str, default: f64) -> Result<f64> {
        let number = self.number(name, default)?;
        self.element.ensure(number > 0.0, format!("`{name}` must be positive"))?;
        Ok(number)
    }

    pub fn integer(&self, name: &str, default: i64) -> Result<i64> {
        let number = self.number(name, default as f64)?;
        self.element.ensure(number.fract() == 0.0, format!("`{name}` must be a whole number"))?;
        Ok(number as i64)
    }

    pub fn keyword<K: Copy>(&self, name: &str, choices: &[(&str, K)], default: K) -> Result<K> {
        let Some((layer, word)) = self.values(name).pop() else { return Ok(default) };
        let choice = choices.iter().find(|(known, _)| *known == word.trim());
        choice.map(|&(_, value)| value).ok_or_else(|| {
            let known = Vec::from_iter(choices.iter().map(|&(known, _)| known)).join(", ");
            layer.unsupported(format!("{name}=\"{word:.40}\" (choose from: {known})"))
        })
    }

    pub fn boolean(&self, name: &str, default: bool) -> Result<bool> {
        self.keyword(name, &[("true", true), ("false", false)], default)
    }

    /// `None` stands for `auto`.
    pub fn boolean_or_auto(&self, name: &str) -> Result<Option<bool>> {
        self.keyword(name, &[("true", Some(true)), ("false", Some(false)), ("auto", None)], None)
    }

    /// Accepts a feature only while this keyword switches it off.
    pub fn refuse_unless(&self, name: &str, off: &str) -> Result<()> {
        match self.text(name) {
            Some(word) if word != off => {
                Err(self.source_of(name).unsupported(format!("{name}=\"{word:.40}\"")))
            }
            _ => Ok(()),
        }
    }

    /// Accepts features only while zeros switch them off.
    pub fn refuse_nonzero(&self, names: &[&str]) -> Result<()> {
        for name in names {
            if self.padded(name, [0.0; 6])? != [0.0; 6] {
                return Err(self.source_of(name).unsupported(format!("a nonzero `{name}`")));
            }
        }
        Ok(())
    }

    /// The coefficient of a spring or a damper, which MJCF lets be a polynomial.
    pub fn linear_coefficient(&self, name: &str) -> Result<f64> {
        match self.padded(name, [0.0; 3])? {
            [linear, 0.0, 0.0] => Ok(linear),
            _ => Err(self.source_of(name).unsupported(format!("a polynomial `{name}`"))),
        }
    }

    pub fn damping(&self) -> Result<f64> {
        let damping = self.linear_coefficient("damping")?;
        self.element.ensure(damping >= 0.0, "`damping` is negative")?;
        Ok(damping)
    }

    fn source_of(&self, name: &str) -> &'a Element {
        self.values(name).pop().map_or(self.element, |(layer, _)| layer)
    }

    pub fn solref(&self, name: &str, default: [f64; 2]) -> Result<[f64; 2]> {
        let solref = self.padded(name, default)?;
        let reason = format!("the two numbers of `{name}` must be both positive, or neither");
        self.source_of(name).ensure((solref[0] > 0.0) == (solref[1] > 0.0), reason)?;
        Ok(solref)
    }

    pub fn softness(&self, solref: &str, solimp: &str) -> Result<Softness> {
        Ok(Softness {
            solref: self.solref(solref, DEFAULT_SOFTNESS.solref)?,
            solimp: self.padded(solimp, DEFAULT_SOFTNESS.solimp)?,
        })
    }

    pub fn condim(&self) -> Result<usize> {
        let condim = self.integer("condim", 3)?;
        self.element.ensure(matches!(condim, 1 | 3 | 4 | 6), "`condim` must be 1, 3, 4 or 6")?;
        Ok(condim as usize)
    }
}
