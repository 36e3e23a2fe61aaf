//! The files that lie beside each other, on a disk or elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Storage;
use crate::Result;

pub(crate) trait Files {
    /// Sorted.
    fn names(&self) -> Result<Vec<String>>;

    /// `None` if there is no such file.
    fn open(&self, name: &str) -> Result<Option<Arc<dyn Storage>>>;

    /// What messages call the whole.
    fn label(&self) -> String;

    /// What messages call the file `name`.
    fn label_of(&self, name: &str) -> String;
}

impl Files for BTreeMap<String, Arc<dyn Storage>> {
    fn names(&self) -> Result<Vec<String>> {
        Ok(self.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> Result<Option<Arc<dyn Storage>>> {
        Ok(self.get(name).cloned())
    }

    fn label(&self) -> String {
        "the model's files".into()
    }

    fn label_of(&self, name: &str) -> String {
        name.into()
    }
}
