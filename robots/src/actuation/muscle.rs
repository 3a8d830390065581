//! Muscles: force as a function of length and velocity, and the dynamics of activation.

use costate::prelude::*;

/// A muscle at some length. Lengths are in units of the optimal one, at which it is strongest.
pub struct Muscle<T> {
    /// The greatest active force at rest.
    peak_force: Expr<T>,
    optimal_length: Expr<T>,
    length: Expr<T>,
    /// The lengths between which there is an active force.
    active_range: [Expr<T>; 2],
    /// The speed of shortening at which the active force vanishes.
    top_speed: Expr<T>,
    /// The scale of the passive force, in peak forces.
    passive_scale: Expr<T>,
    /// The active force at fast lengthening, in peak forces.
    eccentric_force: Expr<T>,
}

/// A divisor that the model's parameters may have made zero.
pub fn positive<T: Real>(divisor: Expr<T>) -> Expr<T> {
    divisor.clamp(1e-15, f64::INFINITY)
}

impl<T: Real> Muscle<T> {
    /// `parameters` is a `gainprm` or a `biasprm`, and `length` that of the actuator.
    pub fn new(parameters: [Expr<T>; 9], [shortest, longest]: [f64; 2], length: Expr<T>) -> Self {
        let [low, high, peak_force, _scale, lmin, lmax, vmax, fpmax, fvmax] = parameters;
        let optimal_length = positive((longest - shortest) / positive(high - low));
        Self {
            peak_force,
            optimal_length,
            length: low + (length - shortest) / optimal_length,
            active_range: [lmin, lmax],
            top_speed: vmax,
            passive_scale: fpmax,
            eccentric_force: fvmax,
        }
    }

    /// The force at full activation, and its derivative by the actuator's velocity.
    pub fn gain(&self, velocity: Expr<T>) -> (Expr<T>, Expr<T>) {
        // The curve over the length is a bell of four parabolas.
        let [low, high] = self.active_range;
        let width = select::<T>(self.length.lt(1.0), 1.0 - low, high - 1.0);
        let off_peak = ((self.length - 1.0).abs() / positive(width)).clamp(0.0, 1.0);
        let (top, flank) = (1.0 - 2.0 * off_peak.squared(), 2.0 * (1.0 - off_peak).squared());
        let at_rest = -self.peak_force * select::<T>(off_peak.lt(0.5), top, flank);

        // The curve over the velocity is two parabolas between two plateaus.
        let unit = positive(self.optimal_length * self.top_speed);
        let (speed, surplus) = (velocity / unit, positive(self.eccentric_force - 1.0));
        let shortening = (speed + 1.0).clamp(0.0, 1.0);
        let lengthening = (1.0 - speed / surplus).clamp(0.0, 1.0);
        let eccentric = self.eccentric_force - surplus * lengthening.squared();
        let factor = select::<T>(speed.le(0.0), shortening.squared(), eccentric);
        let slope = 2.0 * select::<T>(speed.le(0.0), shortening, lengthening) / unit;
        (at_rest * factor, at_rest * slope)
    }

    /// The force without activation: a parabola from the optimal length on, and then its tangent.
    pub fn bias(&self) -> Expr<T> {
        let stretch = (self.length - 1.0) / positive(0.5 * (self.active_range[1] - 1.0));
        let curve =
            select::<T>(stretch.le(1.0), 0.5 * stretch.clamp(0.0, 1.0).squared(), stretch - 0.5);
        -self.peak_force * self.passive_scale * curve
    }
}

/// The rate of change of a muscle's activation, for the time constants of its rise and its fall, and the
/// width over which one gives way to the other.
pub fn activation_rate<T: Real>(
    control: Expr<T>,
    activation: Expr<T>,
    [rise, fall, width]: [f64; 3],
) -> Expr<T> {
    let excess = control.clamp(0.0, 1.0) - activation;
    let factor = 0.5 + 1.5 * activation.clamp(0.0, 1.0);
    let (rise, fall) = (rise * factor, fall / factor);
    let time = if width < 1e-15 {
        select(excess.gt(0.0), rise, fall)
    } else {
        let x = (excess / width + 0.5).clamp(0.0, 1.0);
        fall + (rise - fall) * x.powi(3) * (10.0 + x * (6.0 * x - 15.0))
    };
    excess / positive(time)
}
