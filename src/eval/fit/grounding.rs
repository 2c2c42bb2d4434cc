//! Fits each of the logistic models in [`Grounding`], and its threshold, to labelled searches.

use super::regression::{Bound, Sample, logistic_regression};
use crate::query::score::{
    CropFeatures, Evidence, Grounding, LIKELY, NameFeatures, PlattScaling, PurposeFeatures, sigmoid,
};

const CANDIDATE_THRESHOLDS: [f32; 7] = [0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5];
/// The fitted threshold is the lowest that rejects this fraction of the searches that have no target.
const MIN_REJECTION_RATE: f32 = 0.88;

/// A box that a search considered.
pub struct LabelledBox {
    pub claims: Vec<Evidence>,
    pub is_right: bool,
}

pub struct LabelledSearch {
    pub boxes: Vec<LabelledBox>,
    /// Whether anything in the video serves the task.
    pub has_target: bool,
}

impl LabelledSearch {
    /// Whether this was a search for a name, rather than for a purpose.
    fn is_by_name(&self) -> bool {
        self.boxes.iter().all(|labelled| labelled.claims[0].need.is_none())
    }

    /// The box with the highest score among those that the verifier has seen.
    fn top_box(&self, model: &Grounding) -> Option<&LabelledBox> {
        let verified = self.boxes.iter().filter(|labelled| labelled.claims[0].crop.is_some());
        verified.max_by(|a, b| log_odds(model, a).total_cmp(&log_odds(model, b)))
    }
}

fn log_odds(model: &Grounding, labelled: &LabelledBox) -> f32 {
    model.best_log_odds(&labelled.claims).1
}

/// The bounds on the weights of [`NameFeatures`], followed by those of [`CropFeatures`].
///
/// Videos that are made from photos show the same pixels in every view, so their false matches repeat, as real ones do
/// not. An unbounded fit to them would count more views as evidence against a box.
fn bounds() -> Vec<Option<Bound>> {
    // A sign of 0 leaves a weight unbounded.
    let signs = NameFeatures {
        lag: 1.0,
        views: 1.0,
        steadiness: 1.0,
        blur: 1.0,
        misses: -1.0,
        crowd: -1.0,
        ..NameFeatures::default()
    };
    let magnitudes = NameFeatures { views: 0.2, misses: 0.15, blur: 0.1, crowd: 0.1, ..NameFeatures::default() };
    let name_bounds = signs
        .values()
        .zip(magnitudes.values())
        .map(|(sign, min_magnitude)| (sign != 0.0).then_some(Bound { sign, min_magnitude }));
    // The verifier's features are correlated, and weights that cancel on the training photos do not on other pictures.
    let crop_bounds = CropFeatures::default().values().map(|_| Some(Bound { sign: 1.0, min_magnitude: 0.0 }));
    name_bounds.chain(crop_bounds).collect()
}

/// Fits the model of whether a box shows a name, first from the detector alone and then with the verifier.
fn fit_name_models(model: &mut Grounding, searches: &[&LabelledSearch]) {
    let mut detector_samples = Vec::new();
    let mut verified_samples = Vec::new();
    for labelled in searches.iter().flat_map(|search| &search.boxes) {
        let claim = &labelled.claims[0];
        let label = labelled.is_right;
        detector_samples.push(Sample { features: claim.detector.values().collect(), label });
        if let Some(crop) = claim.crop {
            verified_samples.push(Sample { features: claim.detector.values().chain(crop.values()).collect(), label });
        }
    }
    let bounds = bounds();
    let mut weights = logistic_regression(&detector_samples, model.first_look.values(), &bounds);
    model.first_look = NameFeatures::from_values(&mut weights);

    let initial = model.second_look.values().chain(model.crop.values());
    let mut weights = logistic_regression(&verified_samples, initial, &bounds);
    model.second_look = NameFeatures::from_values(&mut weights);
    model.crop = CropFeatures::from_values(&mut weights);
}

/// Fits the model of whether a box serves a purpose: with the verifier, on the boxes that it has seen, or without it, on all.
fn fit_purpose_model(model: &Grounding, searches: &[&LabelledSearch], with_verifier: bool) -> PurposeFeatures {
    let mut samples = Vec::new();
    for labelled in searches.iter().flat_map(|search| &search.boxes) {
        if with_verifier && labelled.claims.iter().any(|claim| claim.crop.is_none()) {
            continue;
        }
        let mut claims = labelled.claims.clone();
        if !with_verifier {
            for claim in &mut claims {
                claim.crop = None;
            }
        }
        if let Some((_, features)) = model.purpose_features(&claims) {
            samples.push(Sample { features: features.values().collect(), label: labelled.is_right });
        }
    }
    let initial = if with_verifier { model.verified_purpose } else { model.purpose };
    PurposeFeatures::from_values(&mut logistic_regression(&samples, initial.values(), &[]))
}

/// Platt scaling: fits the line from the log-odds of a search's top box to the log-odds that it is right.
fn fit_calibration(model: &Grounding, searches: &[&LabelledSearch], initial: PlattScaling) -> PlattScaling {
    let top_boxes = searches.iter().filter_map(|search| search.top_box(model));
    let samples: Vec<Sample> =
        top_boxes.map(|top| Sample { features: vec![1.0, log_odds(model, top)], label: top.is_right }).collect();
    PlattScaling::from_values(&mut logistic_regression(&samples, initial.values(), &[]))
}

/// Chooses the score below which nothing is reported as found. It stays as it is if every search has a target.
fn fit_threshold(model: &Grounding, searches: &[LabelledSearch]) -> f32 {
    let top_score = |search: &LabelledSearch| {
        search.top_box(model).map_or(0.0, |top| sigmoid(model.calibrated_log_odds(&top.claims)))
    };
    let scores: Vec<f32> = searches.iter().filter(|search| !search.has_target).map(top_score).collect();
    if scores.is_empty() {
        return model.threshold;
    }
    let rejects_enough = |threshold: &f32| {
        let rejected = scores.iter().filter(|score| *score < threshold).count();
        rejected as f32 >= MIN_REJECTION_RATE * scores.len() as f32
    };
    CANDIDATE_THRESHOLDS.into_iter().find(rejects_enough).unwrap_or(LIKELY)
}

/// Fits the models in order, each on the outputs of those before it. One that has no samples keeps its weights.
pub fn fit(mut model: Grounding, searches: &[LabelledSearch]) -> Grounding {
    let (by_name, by_purpose): (Vec<_>, Vec<_>) = searches.iter().partition(|search| search.is_by_name());
    fit_name_models(&mut model, &by_name);
    model.purpose = fit_purpose_model(&model, &by_purpose, false);
    model.verified_purpose = fit_purpose_model(&model, &by_purpose, true);
    model.named_winner = fit_calibration(&model, &by_name, model.named_winner);
    model.purpose_winner = fit_calibration(&model, &by_purpose, model.purpose_winner);
    model.threshold = fit_threshold(&model, searches);
    model
}
