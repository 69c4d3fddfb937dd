#![no_main]
brokerguard_fuzz::target!(brokerguard::recording::fuzz);
