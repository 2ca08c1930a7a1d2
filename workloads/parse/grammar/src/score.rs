//! Scores are logarithms in fixed point. Their sums are exact, so no order of addition changes a result.

pub const PER_NAT: i32 = 1 << 16;
/// Three of these add up without overflow. No score is positive, so a sum with one is no higher.
pub const IMPOSSIBLE: i32 = -(1 << 29);

/// `probability` must be above zero.
pub fn of(probability: f64) -> i32 {
    (libm::log(probability.min(1.0)) * f64::from(PER_NAT)).round().max((IMPOSSIBLE + 1).into()) as i32
}

pub fn nats(score: i64) -> f64 {
    score as f64 / f64::from(PER_NAT)
}

pub fn probability(score: i32) -> f64 {
    libm::exp(nats(score.into()))
}

pub fn is_sound(score: i32) -> bool {
    (IMPOSSIBLE..=0).contains(&score)
}
