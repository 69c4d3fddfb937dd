#![no_main]
brokerguard_fuzz::target!(brokerguard::kafka::fuzz::batch);
