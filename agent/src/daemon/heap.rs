//! Keeps glibc's allocator from holding on to memory that the agent has freed.

/// By default each thread has a heap of its own, which stays at its peak, and one large buffer
/// has all later ones kept too. Loading the plugins then costs several megabytes for good.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
pub(super) fn keep_small() {
    // Above the buffers of a round, which would otherwise be mapped anew each time.
    const LARGE: i32 = 512 << 10;
    let settings = [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, LARGE),
        (libc::M_TRIM_THRESHOLD, 2 * LARGE),
    ];
    for (setting, value) in settings {
        // SAFETY: it takes two numbers, and sets one of the allocator's own under its lock.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub(super) fn keep_small() {}
