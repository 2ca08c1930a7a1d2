//! Sparse normal equations, in blocks of eight unknowns.

use std::collections::BTreeMap;

use nalgebra::{Matrix3, SMatrix, SVector, Vector3};

pub type Block = SMatrix<f64, 8, 8>;
pub type Column = SVector<f64, 8>;

const MAX_ITERATIONS: usize = 2000;
const TOLERANCE: f64 = 1e-10;

pub struct System {
    /// The blocks on and after the diagonal.
    rows: Vec<BTreeMap<usize, Block>>,
    wanted: Vec<Column>,
}

impl System {
    pub fn new(blocks: usize) -> Self {
        Self { rows: vec![BTreeMap::new(); blocks], wanted: vec![Column::zeros(); blocks] }
    }

    fn block(&mut self, row: usize, column: usize) -> &mut Block {
        self.rows[row].entry(column).or_insert_with(Block::zeros)
    }

    /// Takes a miss, and its slopes by each block that it depends on.
    pub fn add<const N: usize>(&mut self, miss: SVector<f64, N>, slopes: &[(usize, SMatrix<f64, N, 8>)]) {
        for (row, one) in slopes {
            let one = one.transpose();
            self.wanted[*row] -= one * miss;
            for (column, other) in slopes.iter().filter(|(column, _)| column >= row) {
                *self.block(*row, *column) += product(&one, other);
            }
        }
    }

    /// Schur's complement of one point.
    pub fn take_out(
        &mut self,
        couplings: &[(usize, SMatrix<f64, 8, 3>)],
        inverse: Matrix3<f64>,
        gradient: Vector3<f64>,
    ) {
        for (row, one) in couplings {
            let one = one * inverse;
            self.wanted[*row] += one * gradient;
            for (column, other) in couplings.iter().filter(|(column, _)| column >= row) {
                *self.block(*row, *column) -= product(&one, &other.transpose());
            }
        }
    }

    /// By conjugate gradients, with the diagonal's blocks as the preconditioner.
    pub fn solve(mut self, damping: f64, progress: &mut dyn FnMut()) -> Vec<Column> {
        let blocks = 0..self.wanted.len();
        let inverse = |row| {
            let block = self.block(row, row);
            // An unknown that nothing depends on stays as it is.
            block.set_diagonal(
                &block.diagonal().map(|value| if value > 0.0 { value * (1.0 + damping) } else { 1.0 }),
            );
            block.cholesky().map_or_else(Block::zeros, |factors| factors.inverse())
        };
        let inverses = Vec::from_iter(blocks.map(inverse));
        let precondition =
            |rest: &[Column]| Vec::from_iter(inverses.iter().zip(rest).map(|(inverse, rest)| inverse * rest));
        let dot = |one: &[Column], other: &[Column]| {
            one.iter().zip(other).map(|(one, other)| one.dot(other)).sum::<f64>()
        };
        let (mut steps, mut rest) = (vec![Column::zeros(); inverses.len()], self.wanted.clone());
        let mut direction = precondition(&rest);
        let mut size = dot(&rest, &direction);
        let enough = size * TOLERANCE;
        for _ in 0..MAX_ITERATIONS {
            let pushed = self.times(&direction);
            let length = size / dot(&direction, &pushed);
            if !(size > enough && length.is_finite() && length > 0.0) {
                break;
            }
            steps.iter_mut().zip(&direction).for_each(|(step, direction)| *step += direction * length);
            rest.iter_mut().zip(&pushed).for_each(|(rest, pushed)| *rest -= pushed * length);
            let downhill = precondition(&rest);
            let before = std::mem::replace(&mut size, dot(&rest, &downhill));
            direction
                .iter_mut()
                .zip(downhill)
                .for_each(|(direction, downhill)| *direction = downhill + *direction * (size / before));
            progress();
        }
        steps
    }

    fn times(&self, vector: &[Column]) -> Vec<Column> {
        let mut sums = vec![Column::zeros(); vector.len()];
        for (row, blocks) in self.rows.iter().enumerate() {
            for (&column, block) in blocks {
                sums[row] += block * vector[column];
                if column != row {
                    sums[column] += block.tr_mul(&vector[row]);
                }
            }
        }
        sums
    }
}

/// Written out, so that it is vectorised.
#[inline]
fn product<const N: usize>(one: &SMatrix<f64, 8, N>, other: &SMatrix<f64, N, 8>) -> Block {
    let column = |factors: [f64; N]| {
        std::array::from_fn(|row| (0..N).map(|inner| one.data.0[inner][row] * factors[inner]).sum::<f64>())
    };
    other.data.0.map(column).into()
}
