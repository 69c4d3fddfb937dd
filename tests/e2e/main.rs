//! Every end-to-end test, in one binary, so that they link once and share their clusters.

mod authoring;
mod capacity;
mod catalog;
mod commands;
mod consumer_lag;
mod copy_lag;
mod drill;
mod fleet;
mod hot_reload;
mod install;
mod jmx_access;
mod jmx_client;
mod jmx_source;
mod kafka_access;
mod lab;
mod main_job;
mod manual;
mod notify;
mod otlp;
mod policies;
mod reference;
mod replica_health;
mod sandbox;
mod service;
mod tiered_storage;
mod view;
