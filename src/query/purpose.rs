//! Serves a purpose: the decoder proposes names, and memory says which instance most likely shows one of them.

use std::sync::Arc;

use serde_json::json;

use super::candidates::Sought;
use super::census::is_one_instance;
use super::lexicon::Name;
use super::nouns::is_kind_of;
use super::outcome::{Found, Missing};
use super::plan::Purpose;
use super::run::{Halt, Run};
use super::scope::Scope;
use super::score::{LIKELY, Need};
use crate::Result;

/// Listed names that are looked for in memory.
const LOOKED_FOR: usize = 24;
/// A second object is sought when the decoder puts "and" after the first with this probability.
const MORE: f32 = 0.5;
/// A name is given as missing when the purpose head's probability for it is at least this.
const PLAINLY_NEEDED: f32 = 0.2;

impl Run<'_> {
    /// The likeliest names for what the decoder last read, the best first.
    fn proposals(&self, purpose: &Purpose, scope: &Scope) -> Vec<Sought> {
        let needs = &self.models.needs;
        let is_open = |name: &&Arc<Name>| {
            purpose.besides.iter().all(|named| !is_kind_of(named, &name.text))
                && scope.besides.iter().all(|named| name.known_as.iter().all(|text| !is_kind_of(text, named)))
        };
        let mut suits: Vec<_> =
            self.models.lexicon.names.iter().filter(is_open).map(|name| (name, needs.suits(name))).collect();
        suits.sort_by(|a, b| b.1.total_cmp(&a.1));
        let most = suits.first().map_or(0.0, |best| best.1);
        let total = most + suits.iter().map(|(_, logit)| (logit - most).exp()).sum::<f32>().ln();
        let propose = |(name, logit): (&Arc<Name>, f32)| {
            let (likelihood, prior) = needs.opening(&name.tokens);
            (name.clone(), Some(Need { suits: logit - total, likelihood, prior }))
        };
        suits.into_iter().take(LOOKED_FOR).map(propose).collect()
    }

    pub fn best_for(&mut self, proposals: &[Sought], scope: &Scope) -> Result<Option<Found>> {
        let best = self.candidates(proposals, scope)?.into_iter().next();
        Ok(best.map(|best| Found::new(best.name, best.place, best.score)))
    }

    pub fn serve(&mut self, purpose: &Purpose, scope: &Scope) -> Result<Vec<Found>, Halt> {
        let mut scope = scope.clone();
        // A tool that nobody asked for is added only if it is likely.
        scope.least = scope.least_or(if purpose.implied { LIKELY } else { 0.0 });
        if let Some(needs) = self.reasoned_needs(purpose, &scope) {
            return self.serve_needs(&needs[..if purpose.implied { 1 } else { needs.len() }], &scope);
        }
        self.models.needs.read(self.stream, &mut self.models.video_llm.decoder, &purpose.text)?;
        let proposals = self.proposals(purpose, &scope);
        let Some(best) = self.best_for(&proposals, &scope)?.filter(|best| best.score >= scope.least) else {
            let is_plain = |(_, need): &&Sought| need.is_some_and(|need| need.suits.exp() >= PLAINLY_NEEDED);
            let wanted = proposals.first().filter(is_plain).map(|(name, _)| name.text.clone());
            return Err(Missing::Purpose(wanted, scope.bound(self.memory)).into());
        };

        let decoder = &mut self.models.video_llm.decoder;
        let is_alone = purpose.implied || self.options.records_evidence;
        let more = if is_alone { 0.0 } else { self.models.needs.more(self.stream, decoder, &best.name)? };
        self.notes.insert("more".into(), json!(more));
        let mut found = vec![best.clone()];
        if more >= MORE {
            self.models.needs.besides(self.stream, decoder, &best.name.text)?;
            let mut rest = scope.clone();
            rest.besides.push(best.name.text.clone());
            rest.rule_out_where(self.memory, &best.tube(self.memory).places, is_one_instance);
            let second = self.best_for(&self.proposals(purpose, &rest), &rest)?;
            let second = second.map(|second| Found { score: (more * second.score).min(best.score), ..second });
            found.extend(second.filter(|second| second.score >= scope.least));
        }
        let chosen = found.into_iter().map(|one| self.choose(one, &scope)).collect::<Result<Option<Vec<Found>>>>()?;
        chosen.ok_or_else(|| Missing::Purpose(None, scope.bound(self.memory)).into())
    }
}
