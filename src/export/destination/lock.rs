//! Keeps a second exporter out of a chain's folder, without keeping out the successor of one that was killed.

use std::{
    fs::{File, TryLockError},
    io,
    sync::Arc,
    time::Duration,
};

use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion, path::Path};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

const RENEWAL: Duration = Duration::from_secs(3);
/// A holder changes nothing once its last renewal is this old.
const TENURE: Duration = Duration::from_secs(20);
/// A lease that stays as it is for this long is taken over. Only durations are compared, never two machines' clocks.
const EXPIRY: Duration = Duration::from_secs(30);

pub(super) enum Lock {
    /// The system frees it when the process ends.
    File {
        _locked: File,
    },
    Lease(Lease),
}

/// An object that its holder keeps rewriting, each time on condition that nobody else has.
pub(super) struct Lease {
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// `None` once it has passed to another process.
    renewed: Arc<Mutex<Option<Instant>>>,
    renewal: Mutex<JoinSet<()>>,
}

impl Lock {
    /// `None` if another process has it.
    pub(super) fn of_file(path: &std::path::Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self::File { _locked: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// `None` if a living process has it.
    pub(super) async fn of_object(store: Arc<dyn ObjectStore>, path: Path) -> object_store::Result<Option<Self>> {
        let Some(mode) = wait_for_vacancy(&*store, &path).await? else { return Ok(None) };
        let renewed = Arc::new(Mutex::new(Some(Instant::now())));
        let Some(version) = claim(&*store, &path, mode).await? else { return Ok(None) };
        let mut renewal = JoinSet::new();
        renewal.spawn(keep_renewing(Arc::clone(&store), path.clone(), version, Arc::clone(&renewed)));
        Ok(Some(Self::Lease(Lease { store, path, renewed, renewal: renewal.into() })))
    }

    pub(super) fn is_held(&self) -> bool {
        match self {
            Self::File { .. } => true,
            Self::Lease(lease) => lease.renewed.lock().is_some_and(|renewed| renewed.elapsed() < TENURE),
        }
    }

    /// A lease that has only lapsed is held again with its next renewal.
    pub(super) fn is_lost(&self) -> bool {
        matches!(self, Self::Lease(lease) if lease.renewed.lock().is_none())
    }

    pub(super) async fn release(&self) {
        if let Self::Lease(lease) = self
            && self.is_held()
        {
            let mut renewal = std::mem::take(&mut *lease.renewal.lock());
            renewal.shutdown().await;
            let _expires_anyway = lease.store.delete(&lease.path).await;
        }
    }
}

/// The condition on which the lease can be claimed; `None` if it is renewed meanwhile.
async fn wait_for_vacancy(store: &dyn ObjectStore, path: &Path) -> object_store::Result<Option<PutMode>> {
    let mut first_seen: Option<(UpdateVersion, Instant)> = None;
    loop {
        let version = match store.get(path).await {
            Ok(found) => UpdateVersion { e_tag: found.meta.e_tag, version: found.meta.version },
            Err(Error::NotFound { .. }) => return Ok(Some(PutMode::Create)),
            Err(error) => return Err(error),
        };
        match &first_seen {
            Some((first, _)) if *first != version => return Ok(None),
            Some((_, since)) if since.elapsed() > EXPIRY => return Ok(Some(PutMode::Update(version))),
            Some(_) => {}
            None => {
                tracing::info!("the destination is locked; waiting up to {EXPIRY:?} to see whether its holder lives");
                first_seen = Some((version, Instant::now()));
            }
        }
        sleep(RENEWAL / 3).await;
    }
}

/// `None` if the condition fails. The content is always new, since S3 derives an object's tag from it.
async fn claim(store: &dyn ObjectStore, path: &Path, mode: PutMode) -> object_store::Result<Option<UpdateVersion>> {
    match store.put_opts(path, format!("{:032x}\n", fastrand::u128(..)).into(), mode.into()).await {
        Ok(put) => Ok(Some(put.into())),
        Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn keep_renewing(
    store: Arc<dyn ObjectStore>,
    path: Path,
    mut version: UpdateVersion,
    renewed: Arc<Mutex<Option<Instant>>>,
) {
    loop {
        sleep(RENEWAL).await;
        let asked = Instant::now();
        match claim(&*store, &path, PutMode::Update(version.clone())).await {
            Ok(Some(next)) => (version, *renewed.lock()) = (next, Some(asked)),
            Ok(None) => break,
            Err(_) => tracing::debug!("the lock on the destination was not renewed"),
        }
    }
    *renewed.lock() = None;
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_refused_while_it_is_renewed_and_taken_only_after_its_holder_has_given_up() {
        let store: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let take = async || Lock::of_object(Arc::clone(&store), "lock".into()).await.unwrap();
        let first = take().await.unwrap();
        sleep(10 * EXPIRY).await;
        assert!(take().await.is_none() && first.is_held());

        let Lock::Lease(frozen) = &first else { unreachable!() };
        frozen.renewal.lock().abort_all();
        let second = take().await.unwrap();
        assert!(second.is_held() && !first.is_held());
        first.release().await;
        assert!(take().await.is_none(), "the first holder cannot release the second's lease");

        second.release().await;
        let asked = Instant::now();
        let third = take().await.unwrap();
        assert!(asked.elapsed().is_zero());

        store.put(&"lock".into(), "another's".into()).await.unwrap();
        sleep(2 * RENEWAL).await;
        assert!(third.is_lost() && !third.is_held());
    }
}
