//! A policy that finds partitions that are stuck or unsafe.
