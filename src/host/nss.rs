//! glibc's name service, in a static binary.

/// A static glibc (2.36) crashes when it loads a module that nsswitch.conf names, such as `systemd` or `myhostname`.
/// This leaves it the sources that are built in, and a debug build behaves alike. Call it before any look-up.
pub fn disable_nss_modules() {
    #[cfg(target_env = "gnu")]
    for (database, sources) in
        [(c"passwd", c"files"), (c"group", c"files"), (c"initgroups", c"files"), (c"hosts", c"files dns")]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: the signature is that of <nss.h>, and both strings end in NUL and are never freed.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
