//! One contract suite per port, run against each back end. Kafka and a CQL server must be up: see `tests/services`.

mod checkpoint;
mod cleaner;
mod lists;
mod log;
mod store;
mod webhook;

/// Makes a test of each function, for each back end.
#[macro_export]
macro_rules! on_back_ends {
    ([$($back_end:ident),+] $tests:tt) => { $($crate::on_back_ends!($back_end $tests);)+ };
    ($back_end:ident [$($test:ident),+ $(,)?]) => {
        mod $back_end {
            $(#[test]
            fn $test() {
                super::$back_end(super::$test);
            })+
        }
    };
}

fn unique_name() -> String {
    format!("contract{:08x}", rand::random::<u32>())
}
