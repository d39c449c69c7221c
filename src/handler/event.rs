use std::sync::Arc;

use tokio_postgres::{
    Row,
    types::{FromSql, Type},
};

use super::{Address, I256, Result, U256};

/// One row of an event table. Its values go by their columns' names.
pub struct Event {
    pub(crate) table: Arc<str>,
    /// Its `numeric` columns are text.
    pub(crate) row: Row,
}

impl Event {
    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn block_number(&self) -> u64 {
        self.row.get::<_, i64>("block_number").unsigned_abs()
    }

    pub fn log_index(&self) -> u32 {
        self.row.get::<_, i32>("log_index").unsigned_abs()
    }

    pub fn address(&self, column: &str) -> Result<Address> {
        Ok(self.get::<&[u8]>(column)?.try_into()?)
    }

    /// An unsigned integer of any width.
    pub fn uint(&self, column: &str) -> Result<U256> {
        Ok(self.digits(column)?.parse()?)
    }

    /// A signed integer of any width.
    pub fn int(&self, column: &str) -> Result<I256> {
        Ok(self.digits(column)?.parse()?)
    }

    /// Any column, as `tokio_postgres` reads it. `numeric` and `jsonb` come as text.
    pub fn get<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<T> {
        self.row
            .try_get(column)
            .map_err(|error| format!("{}.{column}: {}", self.table, crate::runtime::with_causes(&error)).into())
    }

    fn digits(&self, column: &str) -> Result<String> {
        Ok(match self.row.columns().iter().find(|found| found.name() == column).map(|found| found.type_()) {
            Some(&Type::INT2) => self.get::<i16>(column)?.to_string(),
            Some(&Type::INT4) => self.get::<i32>(column)?.to_string(),
            Some(&Type::INT8) => self.get::<i64>(column)?.to_string(),
            _ => self.get(column)?,
        })
    }
}
