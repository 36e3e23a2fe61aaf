//! Gives freed memory back to the system.

/// glibc keeps what small allocations have freed, and a tokenizer leaves tens of megabytes of them. This returns it when
/// it is dropped, so it belongs after the fields that held the memory.
pub struct TrimOnDrop;

impl Drop for TrimOnDrop {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it takes no pointer, touches only memory that is free, and may be called from any thread.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
