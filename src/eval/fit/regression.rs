//! Logistic regression with a Gaussian prior and bounds on the weights, solved by Newton's method.

use crate::query::score::sigmoid;

/// The precision of the prior, which is L2 regularisation towards the initial weights. It is what makes a few dozen tasks
/// enough to refit.
const PRIOR_PRECISION: f64 = 2.0;
/// The precision for a weight that has crossed its bound, which holds it at the bound.
const PINNED_PRECISION: f64 = 1e6;
/// A weight has crossed its bound when it is past it by more than this.
const BOUND_TOLERANCE: f32 = 1e-3;
/// This many steps are taken without the bounds, and then as many again with them.
const NEWTON_STEPS: usize = 25;
/// A floor on each sample's `p (1 - p)` in the Hessian, which damps the steps.
const MIN_CURVATURE: f64 = 0.02;

pub struct Sample {
    pub features: Vec<f32>,
    pub label: bool,
}

/// The constraint `sign * weight >= min_magnitude`.
#[derive(Clone, Copy)]
pub struct Bound {
    pub sign: f32,
    pub min_magnitude: f32,
}

/// Solves a linear system by Gauss-Jordan elimination. The last column of `rows` is the right-hand side.
///
/// The matrix is positive definite, so it needs no pivoting.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    for column in 0..rows.len() {
        let pivot_row: Vec<f64> = rows[column].iter().map(|value| value / rows[column][column]).collect();
        for row in &mut rows {
            let factor = row[column];
            for (value, pivot) in row.iter_mut().zip(&pivot_row) {
                *value -= factor * pivot;
            }
        }
        rows[column] = pivot_row;
    }
    rows.iter().map(|row| row[row.len() - 1]).collect()
}

/// Returns the weights, rounded to three decimals. The prior is centred on `initial`, and `bounds[i]` is for weight `i`.
pub fn logistic_regression(
    samples: &[Sample],
    initial: impl Iterator<Item = f32>,
    bounds: &[Option<Bound>],
) -> std::vec::IntoIter<f32> {
    let mut prior_means: Vec<f64> = initial.map(f64::from).collect();
    let mut weights = prior_means.clone();
    let count = weights.len();
    let mut precisions = vec![PRIOR_PRECISION; count];
    for step in 0..2 * NEWTON_STEPS {
        let active_bounds = if step >= NEWTON_STEPS { bounds } else { &[] };
        for (i, bound) in active_bounds.iter().enumerate().take(count) {
            if let Some(Bound { sign, min_magnitude }) = *bound
                && sign * (weights[i] as f32) < min_magnitude - BOUND_TOLERANCE
            {
                prior_means[i] = f64::from(sign * min_magnitude);
                precisions[i] = PINNED_PRECISION;
            }
        }
        // The augmented matrix: the Hessian, with the gradient as its last column. It starts with the prior's terms.
        let mut system = vec![vec![0.0; count + 1]; count];
        for (i, row) in system.iter_mut().enumerate() {
            row[i] = precisions[i];
            row[count] = precisions[i] * (weights[i] - prior_means[i]);
        }
        for sample in samples {
            let features: Vec<f64> = sample.features.iter().copied().map(f64::from).collect();
            let logit: f64 = features.iter().zip(&weights).map(|(x, weight)| x * weight).sum();
            let probability = f64::from(sigmoid(logit as f32));
            let curvature = (probability * (1.0 - probability)).max(MIN_CURVATURE);
            for (row, x) in system.iter_mut().zip(&features) {
                for (value, other) in row.iter_mut().zip(&features) {
                    *value += curvature * x * other;
                }
                row[count] += (probability - f64::from(sample.label)) * x;
            }
        }
        for (weight, delta) in weights.iter_mut().zip(solve(system)) {
            *weight -= delta;
        }
    }
    Vec::from_iter(weights.into_iter().map(|weight| ((weight * 1e3).round() / 1e3) as f32)).into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regression_recovers_the_weights_that_made_the_labels_and_keeps_those_that_nothing_bears_on() {
        let mut random = fastrand::Rng::with_seed(1);
        let sample = |_| {
            let x = 6.0 * random.f32() - 3.0;
            Sample { features: vec![1.0, x, 0.0], label: random.f32() < sigmoid(1.5 * x - 0.5) }
        };
        let samples = Vec::from_iter((0..5000).map(sample));
        let fit = |bounds| Vec::from_iter(logistic_regression(&samples, [3.0, -2.0, 0.7].into_iter(), bounds));
        let fitted = fit(&[]);
        assert!((fitted[0] + 0.5).abs() < 0.15 && (fitted[1] - 1.5).abs() < 0.15 && fitted[2] == 0.7, "{fitted:?}");
        assert_eq!(fit(&[Some(Bound { sign: 1.0, min_magnitude: 0.2 })])[0], 0.2);
    }
}
