//! Limits the time that a query spends on second looks.

/// The number of candidates that the verifier is shown at first.
pub const FIRST_VERIFIED: usize = 4;
/// A pass of the detector costs about as much as this many crops.
const ZOOM_COST: usize = 3;

/// What a query may still spend on second looks, counted in crops shown to the verifier.
pub struct CropBudget(usize);

impl CropBudget {
    /// On two cores this bounds a query's second looks to about 3 s.
    pub fn for_query() -> Self {
        Self(14)
    }

    /// A smaller budget for a standing query, which runs at every keyframe.
    pub fn for_keyframe() -> Self {
        Self(3)
    }

    /// Spends `cost` if that leaves at least `reserve`, and returns whether it did.
    fn take(&mut self, cost: usize, reserve: usize) -> bool {
        let is_enough = self.0 >= cost + reserve;
        if is_enough {
            self.0 -= cost;
        }
        is_enough
    }

    pub fn take_crop(&mut self) -> bool {
        self.take(1, 0)
    }

    /// Pays for a zoom only if enough is left to verify what the zoom finds.
    pub fn take_zoom(&mut self) -> bool {
        self.take(ZOOM_COST, FIRST_VERIFIED - 1)
    }
}
