//! A disk that keeps only the promises that POSIX makes.
//!
//! When the power goes, each sector that was written since its file was synced either lands or does not,
//! and so does each change to the directory since that was synced. The disk can also fill, fail a sync, flip
//! a bit, and stop in the middle of whatever is using it.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;

use fastrand::Rng;
use leveret_core::store::{File, FileSystem, Space};

const SECTOR: usize = 512;
const EIO: i32 = 5;

/// A handle: clones are the same disk.
#[derive(Clone)]
pub struct SimDisk(Rc<RefCell<DiskState>>);

pub struct SimFile {
    disk: SimDisk,
    inode: Inode,
}

type Inode = Rc<RefCell<FileContents>>;

#[derive(Default)]
struct FileContents {
    /// What a read sees.
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The file was cut to nothing before the unsynced writes, and that is not synced either.
    truncated: bool,
}

/// One atomic change to the directory. A rename has both parts.
struct Relink {
    unlink: Option<String>,
    link: Option<(String, Inode)>,
}

struct DiskState {
    random: Rng,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
    capacity: u64,
    /// Taken by someone else.
    filler: u64,
    steps_left: Option<u64>,
    fail_next_sync: bool,
    /// How many of the next reads the device fails.
    failing_reads: u32,
    bytes_read: u64,
}

impl SimDisk {
    pub fn new(seed: u64, capacity: u64) -> Self {
        Self(Rc::new(RefCell::new(DiskState {
            random: Rng::with_seed(seed),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced: Vec::new(),
            capacity,
            filler: 0,
            steps_left: None,
            fail_next_sync: false,
            failing_reads: 0,
            bytes_read: 0,
        })))
    }

    /// After this many more operations, all fail and do nothing, as if the process had died there.
    pub fn stop_after(&self, steps: u64) {
        self.0.borrow_mut().steps_left = Some(steps);
    }

    pub fn has_stopped(&self) -> bool {
        self.0.borrow().steps_left == Some(0)
    }

    /// A new process on the same machine: whatever was written is still in the cache, and still unsynced.
    pub fn restart(&self) {
        let mut state = self.0.borrow_mut();
        (state.steps_left, state.fail_next_sync) = (None, false);
    }

    /// A restart that keeps what was synced and any part of the rest.
    pub fn lose_power(&self) {
        self.restart();
        let state = &mut *self.0.borrow_mut();
        // Some cuts spare nearly everything and some nothing: each finds different faults.
        let odds = [0.0, 0.5, 0.9, 1.0][state.random.usize(..4)];
        for relink in state.unsynced.drain(..).filter(|_| state.random.bool()) {
            relink.apply(&mut state.durable_names);
        }
        let mut survivors = BTreeMap::new();
        for (name, inode) in &state.durable_names {
            let contents = inode.borrow();
            let mut bytes = contents.durable.clone();
            if contents.truncated && state.random.bool() {
                bytes.clear();
            }
            for (offset, sector) in
                contents.unsynced.iter().flat_map(|(offset, bytes)| sectors(*offset, bytes))
            {
                if state.random.f64() < odds {
                    overwrite(&mut bytes, offset, sector);
                }
            }
            let contents = FileContents { cached: bytes.clone(), durable: bytes, ..FileContents::default() };
            survivors.insert(name.clone(), Rc::new(RefCell::new(contents)));
        }
        state.names = survivors.clone();
        state.durable_names = survivors;
    }

    /// Someone else takes all but `leave` bytes of the free space, until [`Self::make_room`].
    pub fn fill(&self, leave: u64) {
        let mut state = self.0.borrow_mut();
        state.filler += state.free().saturating_sub(leave);
    }

    pub fn is_filled(&self) -> bool {
        self.0.borrow().filler > 0
    }

    pub fn make_room(&self) {
        self.0.borrow_mut().filler = 0;
    }

    /// As on Linux, the writes that it covered stay readable but will never reach the disk.
    pub fn fail_next_sync(&self) {
        self.0.borrow_mut().fail_next_sync = true;
    }

    /// The next reads fail with `EIO`.
    pub fn fail_reads(&self, count: u32) {
        self.0.borrow_mut().failing_reads = count;
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.borrow().bytes_read
    }

    /// Flips one bit of a file, each file being as likely as another. Returns the file's name.
    pub fn flip_bit(&self) -> Option<String> {
        let state = &mut *self.0.borrow_mut();
        let files: Vec<_> =
            state.names.iter().filter(|(_, inode)| !inode.borrow().cached.is_empty()).collect();
        let (name, inode) = state.random.choice(files)?;
        let FileContents { cached, durable, .. } = &mut *inode.borrow_mut();
        let (at, bit) = (state.random.usize(..cached.len()), 1 << state.random.u8(..8));
        [cached, durable].into_iter().filter_map(|bytes| bytes.get_mut(at)).for_each(|byte| *byte ^= bit);
        Some(name.clone())
    }

    /// What a backup taken now would hold.
    pub fn copy(&self) -> Self {
        let state = &mut *self.0.borrow_mut();
        let copy = Self::new(state.random.u64(..), state.capacity);
        let file = |(name, inode): (&String, &Inode)| {
            let bytes = inode.borrow().cached.clone();
            let contents = FileContents { cached: bytes.clone(), durable: bytes, ..FileContents::default() };
            (name.clone(), Rc::new(RefCell::new(contents)))
        };
        let names: BTreeMap<_, _> = state.names.iter().map(file).collect();
        copy.0.borrow_mut().durable_names = names.clone();
        copy.0.borrow_mut().names = names;
        copy
    }

    /// What a power cut would leave if it spared nothing that was not synced, on a disk with room to spare.
    pub fn synced_copy(&self) -> Self {
        let state = self.0.borrow();
        let file = |(name, inode): (&String, &Inode)| {
            let contents = FileContents { cached: inode.borrow().durable.clone(), ..FileContents::default() };
            (name.clone(), Rc::new(RefCell::new(contents)))
        };
        let copy = Self::new(0, 4 * state.capacity);
        copy.0.borrow_mut().names = state.durable_names.iter().map(file).collect();
        copy
    }

    /// Whether some file would have these bytes after a power cut that spared nothing else.
    pub fn has_synced(&self, bytes: &[u8]) -> bool {
        let finder = memchr::memmem::Finder::new(bytes);
        self.0.borrow().durable_names.values().any(|inode| finder.find(&inode.borrow().durable).is_some())
    }

    /// Bytes in files.
    pub fn used(&self) -> u64 {
        self.0.borrow().used()
    }

    fn step(&self) -> io::Result<RefMut<'_, DiskState>> {
        let mut state = self.0.borrow_mut();
        if let Some(steps) = &mut state.steps_left {
            *steps = steps.checked_sub(1).ok_or_else(|| io::Error::other("the machine has stopped"))?;
        }
        Ok(state)
    }
}

/// Hashes the name and the bytes of every file.
impl Hash for SimDisk {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for (name, inode) in &self.0.borrow().names {
            (name, &inode.borrow().cached).hash(hasher);
        }
    }
}

impl DiskState {
    fn used(&self) -> u64 {
        self.names.values().map(|inode| inode.borrow().cached.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.filler + self.used())
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn relink(&mut self, unlink: Option<&str>, link: Option<(&str, Inode)>) {
        let relink =
            Relink { unlink: unlink.map(Into::into), link: link.map(|(name, inode)| (name.into(), inode)) };
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

impl FileSystem for SimDisk {
    type File = SimFile;

    fn open(&self, name: &str, create: bool) -> io::Result<SimFile> {
        let mut state = self.step()?;
        if create && !state.names.contains_key(name) {
            state.relink(None, Some((name, Inode::default())));
        }
        Ok(SimFile { disk: self.clone(), inode: state.inode(name)? })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.step()?;
        state.inode(from).map(|inode| state.relink(Some(from), Some((to, inode))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.step()?;
        state.inode(name).map(|_| state.relink(Some(name), None))
    }

    fn truncate(&self, name: &str) -> io::Result<()> {
        let inode = self.step()?.inode(name)?;
        let mut contents = inode.borrow_mut();
        contents.cached.clear();
        contents.unsynced.clear();
        contents.truncated = true;
        Ok(())
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut state = self.step()?;
        state.durable_names = state.names.clone();
        state.unsynced.clear();
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.step()?;
        Ok(state
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), inode.borrow().cached.len() as u64))
            .collect())
    }

    fn space(&self) -> io::Result<Space> {
        self.step().map(|state| Space { capacity: state.capacity, free: state.free() })
    }

    fn path(&self, name: &str) -> String {
        name.into()
    }
}

impl File for SimFile {
    fn read(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut state = self.disk.step()?;
        if let Some(left) = state.failing_reads.checked_sub(1) {
            state.failing_reads = left;
            return Err(io::Error::from_raw_os_error(EIO));
        }
        state.bytes_read += len as u64;
        let contents = self.inode.borrow();
        let rest = contents.cached.get(offset as usize..).unwrap_or_default();
        // As a real file does, it takes the caller's word for how much room is needed.
        let mut bytes = Vec::with_capacity(len);
        bytes.extend_from_slice(&rest[..len.min(rest.len())]);
        Ok(bytes)
    }

    /// Writes as much as there is room for.
    fn write(&mut self, offset: u64, parts: &mut [IoSlice]) -> io::Result<()> {
        let free = self.disk.step()?.free();
        let mut contents = self.inode.borrow_mut();
        let mut bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let room = (contents.cached.len() as u64 + free).saturating_sub(offset) as usize;
        let result = if bytes.len() > room { Err(ErrorKind::StorageFull.into()) } else { Ok(()) };
        bytes.truncate(room);
        if !bytes.is_empty() {
            overwrite(&mut contents.cached, offset as usize, &bytes);
            contents.unsynced.push((offset as usize, bytes));
        }
        result
    }

    fn sync(&mut self) -> io::Result<()> {
        let fails = std::mem::take(&mut self.disk.step()?.fail_next_sync);
        let mut contents = self.inode.borrow_mut();
        let writes = std::mem::take(&mut contents.unsynced);
        if fails {
            return Err(io::Error::other("the device reported an error"));
        }
        if std::mem::take(&mut contents.truncated) {
            contents.durable.clear();
        }
        writes.iter().for_each(|(offset, bytes)| overwrite(&mut contents.durable, *offset, bytes));
        Ok(())
    }
}

/// Splits a write where the sectors divide it.
fn sectors(offset: usize, bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let (head, rest) = bytes.split_at(bytes.len().min(offset.next_multiple_of(SECTOR) - offset));
    let whole = (offset + head.len()..).step_by(SECTOR).zip(rest.chunks(SECTOR));
    [(offset, head)].into_iter().chain(whole).filter(|(_, part)| !part.is_empty())
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset), 0);
    let (over, beyond) = bytes.split_at(bytes.len().min(file.len() - offset));
    file[offset..offset + over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}
