//! Keeps a second exporter out of a chain's folder, without keeping out the successor of one that was killed.

use std::{
    fs::{File, TryLockError},
    io,
    sync::Arc,
    time::Duration,
};

use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion, path::Path};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

const RENEWAL: Duration = Duration::from_secs(3);
/// Short enough that the renewal after a lost one still comes within the tenure.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(9);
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
        let holder = format!("{:032x}", fastrand::u128(..));
        let Some(version) = claim(&*store, &path, &holder, mode).await? else { return Ok(None) };
        let mut renewal = JoinSet::new();
        renewal.spawn(keep_renewing(Arc::clone(&store), path.clone(), holder, version, Arc::clone(&renewed)));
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
        let lease = match store.get(path).await {
            Ok(found) => found.meta,
            Err(Error::NotFound { .. }) => return Ok(Some(PutMode::Create)),
            Err(error) => return Err(error),
        };
        let version = version_of(&lease);
        let (first, expiry) = match &first_seen {
            Some(seen) => seen,
            None => {
                let left = EXPIRY.saturating_sub(age(store, &lease).await?);
                if !left.is_zero() {
                    let seconds = left.as_secs_f64().ceil();
                    tracing::info!(
                        "the destination is locked; waiting up to {seconds}s to see whether its holder lives"
                    );
                }
                &*first_seen.insert((version.clone(), Instant::now() + left))
            }
        };
        if *first != version {
            return Ok(None);
        }
        if Instant::now() >= *expiry {
            return Ok(Some(PutMode::Update(version)));
        }
        sleep(RENEWAL / 3).await;
    }
}

/// By the server's own clock, which is read off a new object. A run that is shorter than [`EXPIRY`] could not wait it out.
async fn age(store: &dyn ObjectStore, lease: &ObjectMeta) -> object_store::Result<Duration> {
    let clock = Path::parse(format!("{}.clock", lease.location))?;
    store.put(&clock, "\n".into()).await?;
    Ok((store.head(&clock).await?.last_modified - lease.last_modified).to_std().unwrap_or_default())
}

fn version_of(object: &ObjectMeta) -> UpdateVersion {
    UpdateVersion { e_tag: object.e_tag.clone(), version: object.version.clone() }
}

/// `None` if the lease is another's, or gone.
async fn claim(
    store: &dyn ObjectStore,
    path: &Path,
    holder: &str,
    mut mode: PutMode,
) -> object_store::Result<Option<UpdateVersion>> {
    let mut is_second_try = false;
    loop {
        // The content is always new, since S3 derives an object's tag from it.
        let content = format!("{holder} {:016x}\n", fastrand::u64(..));
        let refusal = match store.put_opts(path, content.into(), mode.into()).await {
            Err(refusal @ (Error::AlreadyExists { .. } | Error::Precondition { .. })) => refusal,
            put => return put.map(|put| Some(put.into())),
        };
        // What is in the way may be a write of our own, whose reply was lost.
        let found = match store.get(path).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found?,
        };
        mode = PutMode::Update(version_of(&found.meta));
        if !found.bytes().await?.starts_with(holder.as_bytes()) {
            return Ok(None);
        }
        if std::mem::replace(&mut is_second_try, true) {
            return Err(refusal);
        }
    }
}

async fn keep_renewing(
    store: Arc<dyn ObjectStore>,
    path: Path,
    holder: String,
    mut version: UpdateVersion,
    renewed: Arc<Mutex<Option<Instant>>>,
) {
    loop {
        sleep(RENEWAL).await;
        let asked = Instant::now();
        match timeout(RENEWAL_TIMEOUT, claim(&*store, &path, &holder, PutMode::Update(version.clone()))).await {
            Ok(Ok(Some(next))) => (version, *renewed.lock()) = (next, Some(asked)),
            Ok(Ok(None)) => break,
            Ok(Err(_)) | Err(_) => tracing::debug!("the lock on the destination was not renewed"),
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

    #[tokio::test(start_paused = true)]
    async fn a_write_whose_reply_was_lost_does_not_cost_the_lease() {
        let (store, path): (Arc<dyn ObjectStore>, _) = (Arc::new(InMemory::new()), Path::from("lock"));
        let lock = Lock::of_object(Arc::clone(&store), path.clone()).await.unwrap().unwrap();
        // The holder's content, under a version that it has not heard of.
        let content = store.get(&path).await.unwrap().bytes().await.unwrap();
        store.put(&path, content.into()).await.unwrap();
        sleep(2 * TENURE).await;
        assert!(lock.is_held());

        let create = async |holder| claim(&*store, &"other".into(), holder, PutMode::Create).await.unwrap().is_some();
        assert_eq!([create("a").await, create("a").await, create("b").await], [true, true, false]);
    }
}
