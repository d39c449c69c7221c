//! Statements that take one round trip. Unless it is told the parameters' types, the driver first asks the server for them.

use tokio_postgres::{
    Error, GenericClient, Row,
    types::{ToSql, Type},
};

pub(crate) type Parameters<'a> = [&'a dyn Parameter];

/// Each statement is sent when its future is first polled, so those that are joined share a round trip.
pub(crate) trait Query: GenericClient + Sync {
    async fn rows(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, Error> {
        self.query_typed(sql, &typed(parameters)).await
    }

    async fn row(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Row, Error> {
        self.query_typed_one(sql, &typed(parameters)).await
    }

    async fn row_if_any(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Option<Row>, Error> {
        self.query_typed_opt(sql, &typed(parameters)).await
    }

    /// Returns how many rows it changed or selected.
    async fn run(&self, sql: &str, parameters: &Parameters<'_>) -> Result<u64, Error> {
        self.execute_typed(sql, &typed(parameters)).await
    }
}

impl<C: GenericClient + Sync> Query for C {}

pub(super) fn typed<'a>(parameters: &Parameters<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    parameters.iter().map(|&parameter| (parameter as _, parameter.sql_type())).collect()
}

pub(crate) trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

impl<T: Typed + ToSql + Sync> Parameter for T {
    fn sql_type(&self) -> Type {
        T::TYPE
    }
}

trait Typed {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! typed {
    ($($(for<$inner:ident $(: ?$sized:ident)?>)? [$rust:ty] => $one:expr, $array:expr;)*) => {$(
        impl$(<$inner: Typed $(+ ?$sized)?>)? Typed for $rust {
            const TYPE: Type = $one;
            const ARRAY: Type = $array;
        }
    )*};
}

typed! {
    [bool] => Type::BOOL, Type::BOOL_ARRAY;
    [i32] => Type::INT4, Type::INT4_ARRAY;
    [i64] => Type::INT8, Type::INT8_ARRAY;
    [f64] => Type::FLOAT8, Type::FLOAT8_ARRAY;
    [str] => Type::TEXT, Type::TEXT_ARRAY;
    [String] => Type::TEXT, Type::TEXT_ARRAY;
    [[u8]] => Type::BYTEA, Type::BYTEA_ARRAY;
    for<T: ?Sized> [&T] => T::TYPE, T::ARRAY;
    for<T> [Option<T>] => T::TYPE, T::ARRAY;
    for<T> [[T]] => T::ARRAY, T::ARRAY;
    for<T> [Vec<T>] => T::ARRAY, T::ARRAY;
}
