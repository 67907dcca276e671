//! `libondevice`: the functions of `ondevice_bench.h`, as a static and a shared library.

extern crate ondevice_bench;
