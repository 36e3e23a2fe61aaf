//! Between C's pointers and Rust's references, and the wall that no panic crosses.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Result, SconceError};

/// Gives what `work` does. If that fails or panics, gives `failed`, and stores why.
///
/// # Safety
/// `error` is NULL or can be written.
pub unsafe fn guard<T>(error: *mut *mut SconceError, failed: T, work: impl FnOnce() -> Result<T>) -> T {
    without_panic(work).unwrap_or_else(|cause| {
        if !error.is_null() {
            // SAFETY: the caller's promise.
            unsafe { error.write(boxed(cause)) };
        }
        failed
    })
}

pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(SconceError::of_panic(&*panic)))
}

pub fn boxed<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// # Safety
/// `handle` is NULL or from [`boxed`], and is not used again.
pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: the caller's promise.
        let value = unsafe { Box::from_raw(handle) };
        _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    }
}

/// # Safety
/// `pointer` is NULL, or points to a value that outlives the reference.
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| {
        SconceError::invalid(format!("`{name}` is NULL. Check the call that should have given it"))
    })
}

/// # Safety
/// `pointer` is NULL, or points to a text that ends in NUL and outlives the reference.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    utf8(unsafe { borrow(pointer, name).map(|_| CStr::from_ptr(pointer)) }?.to_bytes(), name)
}

pub fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|cause| {
        SconceError::invalid(format!("`{name}` is not UTF-8 at byte {}. Convert it", cause.valid_up_to()))
    })
}

/// # Safety
/// `pointer` is NULL, or points to `length` values that outlive the reference.
pub unsafe fn slice<'a, T>(pointer: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise.
    unsafe { borrow(pointer, name).map(|_| std::slice::from_raw_parts(pointer, length)) }
}

/// Stores as many of `values` as there is room for, and gives the number of all.
///
/// # Safety
/// `target` is NULL, or has room for `capacity` values, and is apart from `values`.
pub unsafe fn fill<T: Copy>(target: *mut T, capacity: usize, values: &[T]) -> Result<isize> {
    let count = capacity.min(values.len());
    if count > 0 {
        if target.is_null() {
            return Err(SconceError::invalid("the buffer is NULL. Give a capacity of 0 to ask for the size"));
        }
        // SAFETY: the caller's promise.
        unsafe { target.copy_from_nonoverlapping(values.as_ptr(), count) };
    }
    Ok(values.len() as isize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let mut error = std::ptr::null_mut();
        // SAFETY: `error` can be written, and is then from `boxed`.
        unsafe {
            assert_eq!(guard(&mut error, -1, || panic!("planted {}", 1)), -1);
            assert!((*error).message.to_string_lossy().contains("planted 1"));
            free(error);
        }
    }
}
