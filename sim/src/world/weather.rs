//! The rates of the faults that strike single messages and tasks.

use std::time::Duration;

use rand::RngExt;

use super::World;

#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    /// Each message is delayed on its own, so they overtake each other.
    pub max_delay: Duration,
    /// Between the services of one node.
    pub max_mail_delay: Duration,
    /// The chance that a message is held up for seconds.
    pub long_delay: f64,
    /// The chance that a node sends other bytes than the chunk that was asked for.
    pub forgery: f64,
    /// The chance that a sound task fails, hangs or kills its worker.
    pub task_faults: f64,
    pub gpu_faults: f64,
}

impl Weather {
    pub const CALM: Self = Self {
        loss: 0.0,
        duplication: 0.0,
        max_delay: Duration::from_millis(2),
        max_mail_delay: Duration::from_micros(100),
        long_delay: 0.0,
        forgery: 0.0,
        task_faults: 0.0,
        gpu_faults: 0.0,
    };

    /// Each fault is absent from half of the histories, as one fault can hide another.
    pub fn pick(world: &mut World) -> Self {
        let mut rate = |most: f64| world.rng.random_range(-most..most).max(0.0);
        Self {
            loss: rate(0.15),
            duplication: rate(0.1),
            max_delay: Duration::from_millis(2 + (rate(1.0) * 150.0) as u64),
            max_mail_delay: Duration::from_micros(100 + (rate(1.0) * 100_000.0) as u64),
            long_delay: rate(0.02),
            forgery: rate(0.1),
            task_faults: rate(0.15),
            gpu_faults: rate(0.2),
        }
    }
}
