#![no_main]
brokerguard_fuzz::target!(brokerguard::tls::fuzz);
