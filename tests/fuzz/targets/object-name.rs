#![no_main]
brokerguard_fuzz::target!(brokerguard_jmx::fuzz::name);
