//! A [`Program`] in the form that `execve` takes, made ahead because the keeper may not allocate.

use std::{
    ffi::{CString, OsStr, c_char},
    os::unix::ffi::OsStrExt,
    ptr,
};

use rustix::io::Errno;

use super::sys::{c_path, check};
use crate::{
    error::{Error, Result},
    sandbox::Program,
};

pub struct Job {
    path: CString,
    cwd: CString,
    args: Strings,
    env: Strings,
}

struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

// SAFETY: the pointers lead into heap strings that the same value owns and never changes.
unsafe impl Send for Strings {}

impl Strings {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> Result<Self> {
        let owned: Result<Vec<_>, _> = strings.map(CString::new).collect();
        let owned = owned.map_err(|_| Error::invalid("A command and its environment can't hold a NUL character."))?;
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

impl Job {
    pub fn new(program: &Program) -> Result<Self> {
        let args = [program.path.as_os_str()].into_iter().chain(program.args.iter().map(OsStr::new));
        let env = program.env.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Ok(Self {
            path: c_path(&program.path),
            cwd: c_path(&program.cwd),
            args: Strings::new(args.map(|arg| arg.as_bytes().to_vec()))?,
            env: Strings::new(env)?,
        })
    }

    /// Turns the calling process into the program, or says why not.
    pub fn exec(&self) -> Errno {
        let outcome = rustix::process::chdir(self.cwd.as_c_str()).and_then(|()| {
            // SAFETY: both lists end in a null pointer, and every other entry is a live C string.
            check(unsafe { libc::execve(self.path.as_ptr(), self.args.pointers.as_ptr(), self.env.pointers.as_ptr()) })
        });
        outcome.err().unwrap_or(Errno::IO)
    }
}
