//! A policy that finds clients that are rejected or that flood the broker.
