//! Tests of resolving a name against a mock hub.
