//! The two things that are compared.

use serde::Serialize;

use crate::inspect::view::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    This,
    Other,
}

/// One value for each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sides<T> {
    pub this: T,
    pub other: T,
}

impl<T> Sides<T> {
    pub fn map<'a, U>(&'a self, change: impl Fn(&'a T) -> U) -> Sides<U> {
        Sides { this: change(&self.this), other: change(&self.other) }
    }

    /// Does the work on both sides at once.
    pub(super) async fn both<U>(&self, work: impl AsyncFn(&T) -> Result<U>) -> Result<Sides<U>> {
        let (this, other) = tokio::try_join!(work(&self.this), work(&self.other))?;
        Ok(Sides { this, other })
    }
}

impl<T: PartialEq> Sides<T> {
    pub fn differ(&self) -> bool {
        self.this != self.other
    }
}
