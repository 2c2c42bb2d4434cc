//! Finds an object for a purpose. The decoder proposes names, and memory is searched for the instance that most likely
//! shows one of them.

use std::sync::Arc;

use serde_json::json;

use super::candidates::SearchTerm;
use super::executor::{Executor, StepError};
use super::instances::is_same_instance;
use super::scope::SearchScope;
use crate::Result;
use crate::query::found::Found;
use crate::query::lexicon::Name;
use crate::query::needs::FirstToken;
use crate::query::nouns::is_kind_of;
use crate::query::outcome::Missing;
use crate::query::plan::Purpose;
use crate::query::score::{LIKELY, NeedFeatures};

/// The number of proposed names that are searched for in memory.
const MAX_PROPOSALS: usize = 24;
/// A second object is searched for when the decoder puts "and" after the first with at least this probability.
const MIN_SECOND_OBJECT_PROBABILITY: f32 = 0.5;
/// A name is reported as missing when the purpose head gives it at least this probability.
const MIN_MISSING_PROBABILITY: f32 = 0.2;

impl Executor<'_> {
    /// The likeliest names for the task that the decoder last read, the best first.
    fn proposals(&self, purpose: &Purpose, scope: &SearchScope) -> Vec<SearchTerm> {
        let scorer = &self.models.need_scorer;
        let is_unmentioned = |name: &&Arc<Name>| {
            purpose.mentioned_names.iter().all(|named| !is_kind_of(named, &name.text))
                && scope.mentioned_names.iter().all(|named| name.known_as.iter().all(|text| !is_kind_of(text, named)))
        };
        let mut logits: Vec<_> = self
            .models
            .lexicon
            .names
            .iter()
            .filter(is_unmentioned)
            .map(|name| (name, scorer.purpose_logit(name)))
            .collect();
        logits.sort_by(|a, b| b.1.total_cmp(&a.1));
        let max_logit = logits.first().map_or(0.0, |best| best.1);
        let log_sum_exp = max_logit + logits.iter().map(|(_, logit)| (logit - max_logit).exp()).sum::<f32>().ln();
        let propose = |(name, logit): (&Arc<Name>, f32)| {
            let FirstToken { likelihood, prior } = scorer.first_token(&name.tokens);
            SearchTerm {
                name: name.clone(),
                need: Some(NeedFeatures { suits: logit - log_sum_exp, likelihood, prior }),
            }
        };
        logits.into_iter().take(MAX_PROPOSALS).map(propose).collect()
    }

    /// The best candidate for any of `proposals`, whatever its score.
    pub fn best_for(&mut self, proposals: &[SearchTerm], scope: &SearchScope) -> Result<Option<Found>> {
        let best = self.candidates(proposals, scope)?.into_iter().next();
        Ok(best.map(|best| Found::new(best.name, best.box_ref, best.score)))
    }

    /// Finds the one or two objects that `purpose` needs, by asking the reasoner if there is one, or else the decoder.
    pub fn find_for_purpose(&mut self, purpose: &Purpose, scope: &SearchScope) -> Result<Vec<Found>, StepError> {
        let mut scope = scope.clone();
        // A tool that nobody asked for is added only if it is likely.
        scope.min_score = scope.min_score_or(if purpose.implied { LIKELY } else { 0.0 });
        if let Some(needs) = self.reasoned_needs(purpose, &scope) {
            return self.find_reasoned_needs(&needs[..if purpose.implied { 1 } else { needs.len() }], &scope);
        }
        self.models.need_scorer.read(self.stream, &mut self.models.video_llm.decoder, &purpose.text)?;
        let proposals = self.proposals(purpose, &scope);
        let Some(best) = self.best_for(&proposals, &scope)?.filter(|best| best.score >= scope.min_score) else {
            let is_likely =
                |term: &&SearchTerm| term.need.is_some_and(|need| need.suits.exp() >= MIN_MISSING_PROBABILITY);
            let wanted = proposals.first().filter(is_likely).map(|term| term.name.text.clone());
            return Err(Missing::Purpose(wanted, scope.restriction(self.memory)).into());
        };

        let decoder = &mut self.models.video_llm.decoder;
        let is_alone = purpose.implied || self.options.records_evidence;
        let second_probability = if is_alone {
            0.0
        } else {
            self.models.need_scorer.second_object_probability(self.stream, decoder, &best.name)?
        };
        self.notes.insert("more".into(), json!(second_probability));
        let mut found = vec![best.clone()];
        if second_probability >= MIN_SECOND_OBJECT_PROBABILITY {
            self.models.need_scorer.continue_after(self.stream, decoder, &best.name.text)?;
            let mut rest = scope.clone();
            rest.mentioned_names.push(best.name.text.clone());
            rest.rule_out_where(self.memory, &best.tube(self.memory).box_refs, is_same_instance);
            let second = self.best_for(&self.proposals(purpose, &rest), &rest)?;
            let second =
                second.map(|second| Found { score: (second_probability * second.score).min(best.score), ..second });
            found.extend(second.filter(|second| second.score >= scope.min_score));
        }
        let chosen = found.into_iter().map(|one| self.choose(one, &scope)).collect::<Result<Option<Vec<Found>>>>()?;
        chosen.ok_or_else(|| Missing::Purpose(None, scope.restriction(self.memory)).into())
    }
}
