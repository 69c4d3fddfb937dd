#![no_main]
brokerguard_fuzz::target!(brokerguard::remedy::fuzz::leases);
