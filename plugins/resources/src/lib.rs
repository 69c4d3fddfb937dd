//! A policy that forecasts when the broker runs out of heap, descriptors or memory maps.
