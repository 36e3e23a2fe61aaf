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

/// Lets the system take back the pages of the program's code and constants, which are most of what a server without a
/// model holds. They are read from its file again as they are needed.
#[allow(unsafe_code)]
pub fn page_out_program() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let Ok(program) = std::env::current_exe() else { return };
        let read_only = |line: &str| {
            let (range, rest) = line.strip_suffix(program.to_str()?)?.split_once(' ')?;
            let (start, end) = range.split_once('-').filter(|_| rest.starts_with("r-"))?;
            usize::from_str_radix(start, 16).ok().zip(usize::from_str_radix(end, 16).ok())
        };
        for (start, end) in maps.lines().filter_map(read_only) {
            // SAFETY: this advice changes what is resident, and never what any address holds.
            unsafe { libc::madvise(start as *mut libc::c_void, end - start, libc::MADV_PAGEOUT) };
        }
    }
}
