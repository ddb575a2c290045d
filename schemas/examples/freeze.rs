//! Prints every schema, for `schemas/history`.

use stablepipe_schemas::codec::Schema;

fn main() {
    for schema in Schema::all() {
        println!("{} {}", schema.id, schema.json);
    }
}
