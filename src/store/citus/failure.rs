//! Tells the loss of a worker from other errors. Citus often reports it with no code of its own.

use tokio_postgres::error::{DbError, SqlState};

/// The parts of Citus that talk to workers.
const SOURCES: [&str; 5] =
    ["adaptive_executor.c", "connection_management.c", "multi_copy.c", "remote_commands.c", "remote_transaction.c"];
/// In its own words and libpq's. A worker's real internal error comes the same way, and must not be tried for ever.
const SYMPTOMS: [&str; 6] =
    ["connection", "failed to COPY", "failed to complete COPY", "could not send", "could not receive", "SSL"];

pub(in crate::store) fn is_lost_worker(error: &tokio_postgres::Error) -> bool {
    let is_vague = |error: &DbError| [SqlState::INTERNAL_ERROR, SqlState::IO_ERROR].contains(error.code());
    let has_symptom = |error: &DbError| SYMPTOMS.iter().any(|symptom| error.message().contains(symptom));
    let is_outage = |error: &DbError| ["08", "57P"].iter().any(|class| error.code().code().starts_with(class));
    about_worker(error).is_some_and(|error| is_outage(error) || is_vague(error) && has_symptom(error))
}

pub(in crate::store) fn is_full_worker(error: &tokio_postgres::Error) -> bool {
    let refusals = ["too many clients", "connection slots are reserved"];
    about_worker(error).is_some_and(|error| refusals.iter().any(|refusal| error.message().contains(refusal)))
}

fn about_worker(error: &tokio_postgres::Error) -> Option<&DbError> {
    error.as_db_error().filter(|error| error.file().is_some_and(|file| SOURCES.contains(&file)))
}
