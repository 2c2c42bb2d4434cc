//! Fits the weights of [`Grounding`] to labelled searches.

use crate::query::score::{Claim, Crop, Grounding, LIKELY, Line, NameFeatures, PurposeFeatures, Weighed, chance};

/// How hard each weight is pulled to its present value. It is what lets a few dozen tasks be enough to refit.
const PULL: f64 = 2.0;
/// The pull on a weight that has reached its bound.
const PIN: f64 = 1e6;
const STEPS: usize = 25;
const THRESHOLDS: [f32; 7] = [0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5];
/// The threshold is the lowest that turns down this share of the tasks that nothing serves.
const TURNED_DOWN: f32 = 0.88;

/// Bounds, as a sign and the least that the weight times it may be. Filmed photos show the same pixels in every view,
/// so their false matches repeat as real ones do not, and an unbounded fit to them would count views against a box.
fn bounds() -> impl Iterator<Item = Option<(f32, f32)>> {
    let signs = NameFeatures {
        lag: 1.0,
        views: 1.0,
        steadiness: 1.0,
        blur: 1.0,
        misses: -1.0,
        crowd: -1.0,
        ..NameFeatures::default()
    };
    let least = NameFeatures { views: 0.2, misses: 0.15, blur: 0.1, crowd: 0.1, ..NameFeatures::default() };
    let shows = signs.values().zip(least.values()).map(|(sign, least)| (sign != 0.0).then_some((sign, least)));
    // The verifier's features move together, and weights that cancel on the training photos do not on other pictures.
    shows.chain(Crop::default().values().map(|least| Some((1.0, least))))
}

/// One search, with whether each of its boxes was right.
pub struct Trial {
    pub boxes: Vec<(Weighed, bool)>,
    /// Something in the video serves.
    pub is_served: bool,
}

/// Gaussian elimination. The matrix is positive definite, so it needs no pivoting.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    for column in 0..rows.len() {
        let pivot: Vec<f64> = rows[column].iter().map(|value| value / rows[column][column]).collect();
        for row in &mut rows {
            let factor = row[column];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[column] = pivot;
    }
    rows.iter().map(|row| row[row.len() - 1]).collect()
}

/// Logistic regression by damped Newton steps, with a Gaussian prior around `start`. `bounds` are for the first weights.
fn regress(
    samples: &[(Vec<f32>, bool)],
    start: impl Iterator<Item = f32>,
    bounds: &[Option<(f32, f32)>],
) -> std::vec::IntoIter<f32> {
    let mut start: Vec<f64> = start.map(f64::from).collect();
    let mut weights = start.clone();
    let count = weights.len();
    let mut pulls = vec![PULL; count];
    for step in 0..2 * STEPS {
        for (i, bound) in bounds.iter().enumerate().take(count).filter(|_| step >= STEPS) {
            if let Some((sign, least)) = bound.filter(|(sign, least)| sign * (weights[i] as f32) < least - 1e-3) {
                start[i] = f64::from(sign * least);
                pulls[i] = PIN;
            }
        }
        // Each row is the Hessian's, and then the gradient's entry.
        let mut rows = vec![vec![0.0; count + 1]; count];
        for (i, row) in rows.iter_mut().enumerate() {
            (row[i], row[count]) = (pulls[i], pulls[i] * (weights[i] - start[i]));
        }
        for (features, is_right) in samples {
            let features: Vec<f64> = features.iter().copied().map(f64::from).collect();
            let predicted = f64::from(chance(features.iter().zip(&weights).map(|(x, w)| x * w).sum::<f64>() as f32));
            let curvature = (predicted * (1.0 - predicted)).max(0.02);
            for (row, x) in rows.iter_mut().zip(&features) {
                row.iter_mut().zip(&features).for_each(|(value, other)| *value += curvature * x * other);
                row[count] += (predicted - f64::from(*is_right)) * x;
            }
        }
        weights.iter_mut().zip(solve(rows)).for_each(|(weight, step)| *weight -= step);
    }
    Vec::from_iter(weights.into_iter().map(|weight| ((weight * 1e3).round() / 1e3) as f32)).into_iter()
}

impl Trial {
    fn is_named(&self) -> bool {
        self.boxes.iter().all(|(one, _)| one.claims[0].need.is_none())
    }

    /// The claims of the best box that had a second look, and whether it is right.
    fn winner(&self, weights: &Grounding) -> Option<(&[Claim], bool)> {
        let verified = self.boxes.iter().filter(|(one, _)| one.claims[0].crop.is_some());
        let best = verified.max_by(|a, b| weights.judge(&a.0.claims).1.total_cmp(&weights.judge(&b.0.claims).1));
        best.map(|(one, is_right)| (&one.claims[..], *is_right))
    }
}

/// Each model is fitted on what those before it give. One that no trial bears on stays as it is.
pub fn fitted(mut model: Grounding, trials: &[Trial]) -> Grounding {
    let boxes =
        |named: bool| trials.iter().filter(move |trial| trial.is_named() == named).flat_map(|trial| &trial.boxes);
    let bounds = Vec::from_iter(bounds());
    let first = |(one, is_right): &(Weighed, bool)| (one.claims[0].shows.values().collect(), *is_right);
    let samples: Vec<_> = boxes(true).map(first).collect();
    model.first_look = NameFeatures::from_values(&mut regress(&samples, model.first_look.values(), &bounds));

    let second = |(one, is_right): &(Weighed, bool)| {
        Some((one.claims[0].shows.values().chain(one.claims[0].crop?.values()).collect(), *is_right))
    };
    let samples: Vec<_> = boxes(true).filter_map(second).collect();
    let mut weights = regress(&samples, model.second_look.values().chain(model.crop.values()), &bounds);
    model.second_look = NameFeatures::from_values(&mut weights);
    model.crop = Crop::from_values(&mut weights);

    let [purpose, verified] = [(false, model.purpose), (true, model.verified_purpose)].map(|(verified, start)| {
        let sample = |(one, is_right): &(Weighed, bool)| {
            let claim = |claim: &Claim| Some(Claim { crop: if verified { Some(claim.crop?) } else { None }, ..*claim });
            let claims: Vec<Claim> = one.claims.iter().map(claim).collect::<Option<_>>()?;
            Some((model.serves(&claims)?.1.values().collect(), *is_right))
        };
        PurposeFeatures::from_values(&mut regress(
            &Vec::from_iter(boxes(false).filter_map(sample)),
            start.values(),
            &[],
        ))
    });
    model.purpose = purpose;
    model.verified_purpose = verified;

    let [named, purpose] = [(true, model.named_winner), (false, model.purpose_winner)].map(|(named, start)| {
        let winners = trials.iter().filter(|trial| trial.is_named() == named).filter_map(|trial| trial.winner(&model));
        let samples: Vec<_> = winners.map(|(claims, is_right)| (vec![1.0, model.judge(claims).1], is_right)).collect();
        Line::from_values(&mut regress(&samples, start.values(), &[]))
    });
    model.named_winner = named;
    model.purpose_winner = purpose;

    let unserved = trials.iter().filter(|trial| !trial.is_served);
    let scores = Vec::from_iter(
        unserved.map(|trial| trial.winner(&model).map_or(0.0, |(claims, _)| chance(model.as_winner(claims)))),
    );
    if !scores.is_empty() {
        let is_enough = |threshold: &f32| {
            scores.iter().filter(|score| *score < threshold).count() as f32 >= TURNED_DOWN * scores.len() as f32
        };
        model.threshold = THRESHOLDS.into_iter().find(is_enough).unwrap_or(LIKELY);
    }
    model
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regression_recovers_the_weights_that_made_the_labels_and_keeps_those_that_nothing_bears_on() {
        let mut random = fastrand::Rng::with_seed(1);
        let sample = |_| {
            let x = 6.0 * random.f32() - 3.0;
            (vec![1.0, x, 0.0], random.f32() < chance(1.5 * x - 0.5))
        };
        let samples = Vec::from_iter((0..5000).map(sample));
        let fit = |bounds| Vec::from_iter(regress(&samples, [3.0, -2.0, 0.7].into_iter(), bounds));
        let fitted = fit(&[]);
        assert!((fitted[0] + 0.5).abs() < 0.15 && (fitted[1] - 1.5).abs() < 0.15 && fitted[2] == 0.7, "{fitted:?}");
        assert_eq!(fit(&[Some((1.0, 0.2))])[0], 0.2);
    }
}
