//! The topology's records in a `redb` file, with one synced transaction for each commit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use leveret_core::topology::{RecordWrite, TopologyRecord};
use redb::backends::InMemoryBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

pub(super) const FORMAT: u32 = 2;
pub(super) const FORMAT_TABLE: TableDefinition<(), u32> = TableDefinition::new("format");
const RECORDS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");
const LOG_SALT: TableDefinition<(), u32> = TableDefinition::new("log_salt");

/// Everything is read once, at the start, so the cache need hold only what a commit touches.
const CACHE_BYTES: usize = 256 << 10;

pub(super) type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct RecordDatabase(Database);

impl RecordDatabase {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        // The broker that made the file may have been killed before it could do this.
        sync_name(path)?;
        Ok(Self(builder().set_check_integrity_on_open(true).open(path)?))
    }

    /// Opens a copy in memory, because redb writes to a file that it opens after a crash.
    pub fn open_copy(path: &Path) -> Result<Self, Cause> {
        let (bytes, copy) = (fs::read(path)?, InMemoryBackend::new());
        copy.set_len(bytes.len() as u64)?;
        copy.write(0, &bytes)?;
        Ok(Self(builder().set_check_integrity_on_open(true).create_with_backend(copy)?))
    }

    /// The file gets its name only once it holds its first commit, so a crash cannot leave half of one.
    pub fn create(path: &Path, writes: &[RecordWrite], log_salt: u32) -> Result<Self, Cause> {
        let draft = path.with_extension("new");
        // Only the owner may read it, because it holds password hashes.
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let database = Self(builder().create(&draft)?);
        database.commit(writes, log_salt)?;
        fs::rename(&draft, path)?;
        sync_name(path)?;
        Ok(database)
    }

    pub fn format(&self) -> Result<u32, Cause> {
        Ok(self.0.begin_read()?.open_table(FORMAT_TABLE)?.get(())?.ok_or("it names no format")?.value())
    }

    /// Identifies the log that continues from the last commit. Format 1 has none.
    pub fn log_salt(&self) -> Result<u32, Cause> {
        Ok(self.0.begin_read()?.open_table(LOG_SALT)?.get(())?.ok_or("it names no log")?.value())
    }

    /// Every record, by its key.
    pub fn records(&self) -> Result<BTreeMap<Vec<u8>, TopologyRecord>, Cause> {
        let mut records = BTreeMap::new();
        for entry in self.0.begin_read()?.open_table(RECORDS)?.iter()? {
            let (key, value) = entry?;
            records.insert(key.value().to_vec(), serde_json::from_slice(value.value())?);
        }
        Ok(records)
    }

    pub fn commit(&self, writes: &[RecordWrite], log_salt: u32) -> Result<(), Cause> {
        let mut transaction = self.0.begin_write()?;
        // Otherwise, after a crash, redb takes damage to the last commit for an unfinished write and undoes it.
        transaction.set_two_phase_commit(true);
        transaction.open_table(FORMAT_TABLE)?.insert((), FORMAT)?;
        transaction.open_table(LOG_SALT)?.insert((), log_salt)?;
        let mut records = transaction.open_table(RECORDS)?;
        for write in writes {
            match write {
                RecordWrite::Put(record) => records.insert(&*record.key(), &*serde_json::to_vec(record)?)?,
                RecordWrite::Remove(record) => records.remove(&*record.key())?,
            };
        }
        drop(records);
        Ok(transaction.commit()?)
    }
}

fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

pub(super) fn sync_name(path: &Path) -> Result<(), Cause> {
    Ok(File::open(path.parent().ok_or("it is in no directory")?)?.sync_all()?)
}
