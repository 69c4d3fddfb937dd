#![no_main]
brokerguard_fuzz::target!(brokerguard::cluster::fuzz);
