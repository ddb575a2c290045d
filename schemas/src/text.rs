//! Values that travel as text, in Avro and in JSON alike.

use std::{fmt, marker::PhantomData, str::FromStr};

/// A short name, such as a chain's, an asset's or an org's.
pub type Name = compact_str::CompactString;

/// Says what a value should have been. The caller adds the field's name.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

pub(crate) struct Parsing<T>(pub PhantomData<T>);

impl<T: FromStr<Err = Invalid>> serde::de::Visitor<'_> for Parsing<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Gives `Display`, `Debug`, serde and a JSON schema to a type that has `FromStr` and `with_text`.
macro_rules! as_text {
    ($type:ty) => {
        $crate::text::as_text!($type, { "type": "string" });
    };
    ($type:ty, $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.with_text(|text| formatter.pad(text))
            }
        }

        impl std::fmt::Debug for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                std::fmt::Display::fmt(self, formatter)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.with_text(|text| serializer.serialize_str(text))
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::text::Parsing(std::marker::PhantomData))
            }
        }
    };
}

/// An enum that is an Avro `string`, so that a new value breaks no reader's schema.
macro_rules! text_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub enum $name { $($(#[$variant_doc])* $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }

            fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> T {
                read(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err($crate::Invalid(format!("{text:?} is not one of {}", [$($text),+].join(", ")))),
                }
            }
        }

        $crate::text::as_text!($name, { "type": "string", "enum": [$($text),+] });
    };
}

pub(crate) use {as_text, text_enum};

/// Lends `prefix` followed by `bytes` in lower-case hex, without allocating.
#[expect(unsafe_code)]
pub(crate) fn with_hex<T>(prefix: &str, bytes: &[u8], read: impl FnOnce(&str) -> T) -> T {
    let mut buffer = [0; 48];
    let text = &mut buffer[..prefix.len() + 2 * bytes.len()];
    let (head, digits) = text.split_at_mut(prefix.len());
    head.copy_from_slice(prefix.as_bytes());
    const_hex::encode_to_slice(bytes, digits).expect("two digits per byte");
    // SAFETY: it is a `str` and then hex digits. Checking would take longer than writing them did.
    read(unsafe { str::from_utf8_unchecked(text) })
}

pub(crate) fn from_hex<const N: usize>(prefix: &str, text: &str) -> Option<[u8; N]> {
    // The length check keeps out a second `0x`, which the decoder would skip.
    let digits = text.strip_prefix(prefix).filter(|digits| digits.len() == 2 * N)?;
    const_hex::decode_to_array(digits).ok()
}
