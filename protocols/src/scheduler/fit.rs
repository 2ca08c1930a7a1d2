//! Learns a device's time as start-up plus a rate, from the tasks that it finishes.

use std::time::Duration;

/// The weight of history.
const MEMORY: f64 = 0.95;
/// Tasks of one size cannot tell start-up from rate. This slight pull then puts it all in the rate.
const RIDGE: f64 = 0.01;
const MIN_SECONDS: f64 = 1e-6;

/// Least squares on relative error, so small tasks settle the start-up and large ones the rate.
#[derive(Default)]
pub(super) struct Fit {
    weight: f64,
    cost: f64,
    cost_squared: f64,
    seconds: f64,
    product: f64,
    /// Unweighted, for the typical cost.
    tasks: f64,
    costs: f64,
}

impl Fit {
    pub fn add(&mut self, cost: u64, took: Duration) {
        let (cost, seconds) = (cost.max(1) as f64, took.as_secs_f64());
        // Weighing by the time observed would favour the lucky tasks.
        let (startup, rate) = if self.tasks > 0.0 { self.line() } else { (seconds, 0.0) };
        let expected = (startup + rate * cost).max(MIN_SECONDS);
        let weight = 1.0 / (expected * expected);
        for (sum, term) in [
            (&mut self.weight, weight),
            (&mut self.cost, weight * cost),
            (&mut self.cost_squared, weight * cost * cost),
            (&mut self.seconds, weight * seconds),
            (&mut self.product, weight * cost * seconds),
            (&mut self.tasks, 1.0),
            (&mut self.costs, cost),
        ] {
            *sum = *sum * MEMORY + term;
        }
    }

    /// In seconds, and seconds for each unit of cost.
    pub fn line(&self) -> (f64, f64) {
        let determinant = self.weight * (1.0 + RIDGE) * self.cost_squared - self.cost * self.cost;
        let startup = (self.seconds * self.cost_squared - self.cost * self.product) / determinant;
        let startup = startup.min(self.seconds / self.weight).max(0.0);
        (startup, ((self.product - startup * self.cost) / self.cost_squared).max(0.0))
    }

    pub fn typical_cost(&self) -> u64 {
        (self.costs / self.tasks).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit_of(tasks: impl IntoIterator<Item = (u64, f64)>) -> Fit {
        let mut fit = Fit::default();
        tasks.into_iter().for_each(|(cost, seconds)| fit.add(cost, Duration::from_secs_f64(seconds)));
        fit
    }

    fn assert_line(fit: &Fit, (startup, rate): (f64, f64)) {
        let (found_startup, found_rate) = fit.line();
        assert!((found_startup - startup).abs() <= startup / 10.0 + 1e-6, "{found_startup}");
        assert!((found_rate - rate).abs() <= rate / 10.0, "{found_rate}");
    }

    #[test]
    fn start_up_is_told_from_rate_and_outlasts_a_run_of_large_tasks() {
        let costs = (1..=300).map(|step| step * step);
        assert_line(&fit_of(costs.map(|cost| (cost, 0.005 + cost as f64 * 1e-4))), (0.005, 1e-4));
    }

    #[test]
    fn tasks_of_one_size_give_their_mean_time_as_a_rate() {
        assert_line(&fit_of((0..400).map(|task| (10, [0.1, 1.9][task % 2]))), (0.0, 0.1));
    }

    #[test]
    fn a_cold_start_and_an_earlier_speed_are_forgotten() {
        let tasks = [(10, 30.0)].into_iter().chain([(10, 1.0); 100]).chain([(10, 2.0); 100]);
        assert_line(&fit_of(tasks), (0.0, 0.2));
    }
}
