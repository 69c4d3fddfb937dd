//! The kinds of action, as policies and the config spell them.

pub const THROTTLE_PRODUCER: &str = "throttle-producer";
pub const THROTTLE_CONSUMER: &str = "throttle-consumer";
pub const METER_CLIENTS: &str = "meter-clients";
pub const LIMIT_REMOTE_FETCH: &str = "limit-remote-fetch";
pub const RESIZE_POOL: &str = "resize-pool";
pub const SHED_LEADERS: &str = "shed-leaders";
pub const RUN_HOOK: &str = "run-hook";

/// Everything that a policy may wish for.
pub const ACTION_KINDS: [&str; 7] = [
    THROTTLE_PRODUCER,
    THROTTLE_CONSUMER,
    METER_CLIENTS,
    LIMIT_REMOTE_FETCH,
    RESIZE_POOL,
    SHED_LEADERS,
    RUN_HOOK,
];
