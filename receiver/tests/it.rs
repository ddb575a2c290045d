use serde_json::{Value, json};
use stablepipe_receiver::{Error, Inbox, Receipt, signature};

const SECRET: &str = "whsec_c2VjcmV0";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn header(secrets: &[&str], name: &str, id: &str, seconds: i64, body: &str) -> String {
    signature::headers(secrets, id, seconds, body.as_bytes()).into_iter().find(|(own, _)| *own == name).unwrap().1
}

#[test]
fn signatures_match_the_recorded_vectors() {
    let Ok(file) = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/signature-vectors.json")) else {
        return eprintln!("skipped: ../shared/signature-vectors.json is not here");
    };
    let file: Value = serde_json::from_slice(&file).unwrap();
    let [stableops, standard] =
        ["stableops", "standard_webhooks"].map(|name| file[name]["vectors"].as_array().unwrap());
    assert!(stableops.len() > 3 && standard.len() > 1);
    let sign = |vector: &Value, name, id, seconds| {
        let secrets: Vec<_> = vector["signing_secrets"].as_array().unwrap().iter().map(text).collect();
        header(&secrets, name, id, seconds, text(vector.get("signed_body").unwrap_or(&vector["body"])))
    };
    for vector in stableops {
        assert_eq!(sign(vector, signature::HEADER, "", vector["timestamp"].as_i64().unwrap()), vector["header"]);
        for secret in vector["receiver_secrets"].as_array().unwrap() {
            let (body, now) = (text(&vector["body"]).as_bytes(), vector["now"].as_i64().unwrap());
            assert_eq!(
                signature::verify(text(secret), text(&vector["header"]), body, now),
                vector["valid"],
                "{vector}"
            );
        }
    }
    for vector in standard {
        let headers = &vector["headers"];
        let (id, seconds) = (text(&headers["webhook-id"]), text(&headers["webhook-timestamp"]).parse().unwrap());
        assert_eq!(sign(vector, "webhook-signature", id, seconds), headers["webhook-signature"]);
    }
}

fn post(inbox: &Inbox, secret: &str, age: i64, version: usize, status: &str) -> Result<Receipt, Error> {
    let data = json!({ "merchant_order_id": "a", "payment_order_id": "po_1", "version": version, "to_status": status });
    let body = json!({ "id": format!("evt_{version}"), "type": format!("payment.{status}"), "data": data }).to_string();
    inbox.receive(&header(&[secret], signature::HEADER, "", signature::now_seconds() - age, &body), body.as_bytes())
}

#[test]
fn every_order_of_arrival_with_duplicates_ships_once() {
    let story = ["expired", "detected", "confirmed", "finalized"];
    for mut choice in 0..24 {
        let inbox = Inbox::open(":memory:", SECRET.into()).unwrap();
        let (mut left, mut shipments): (Vec<_>, _) = ((0..story.len()).collect(), 0);
        while !left.is_empty() {
            let (index, count) = (choice % left.len(), left.len());
            let version = left.remove(index);
            choice /= count;
            for receipt in [Receipt::Recorded, Receipt::Duplicate] {
                assert_eq!(post(&inbox, SECRET, 0, version, story[version]).unwrap(), receipt);
                shipments += inbox.unshipped().unwrap().iter().inspect(|id| inbox.mark_shipped(id).unwrap()).count();
                assert_eq!(shipments, usize::from(!left.contains(&3)));
            }
        }
    }
}

#[test]
fn a_forged_or_stale_event_leaves_no_trace() {
    let inbox = Inbox::open(":memory:", SECRET.into()).unwrap();
    for (secret, age) in [("whsec_b3RoZXI=", 0), (SECRET, 400), (SECRET, -400)] {
        assert!(matches!(post(&inbox, secret, age, 4, "finalized"), Err(Error::Unsigned)));
    }
    assert!(matches!(
        post(&Inbox::open(":memory:", String::new()).unwrap(), "", 0, 4, "finalized"),
        Err(Error::Unsigned)
    ));
    assert!(inbox.unshipped().unwrap().is_empty());
    assert_eq!(post(&inbox, SECRET, 0, 4, "finalized").unwrap(), Receipt::Recorded);
}
