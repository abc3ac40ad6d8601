//! Loop's own files: private to their owner, and safe against a loss of power.

use std::{fs, io, path::Path};

/// Creates `dir` and its missing parents, for their owner alone.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir)
}

/// Makes the name of the file at `path` survive a loss of power. Only Unix needs it, or allows it.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all())
}
