use stablepipe_connectors::{MasterKey, webhook::Guard};

#[test]
fn only_public_or_allowed_addresses_pass() {
    let guard = Guard::new(&["10.1.0.0/16".parse().unwrap()]);
    let passes = |address: &str, is_encrypted| guard.check_address(address.parse().unwrap(), is_encrypted).is_ok();
    let private = "127.0.0.1 0.0.0.0 10.2.0.1 172.31.0.1 192.168.1.1 169.254.0.1 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 \
                   ::1 :: ::ffff:127.0.0.1 fe80::1 fd00::1 ff02::1 64:ff9b::7f00:1 2002:7f00:1:: 2001:db8::1 2001::1";
    private.split_whitespace().for_each(|address| assert!(!passes(address, true), "{address}"));
    for public in ["93.184.216.34", "172.32.0.1", "2606:4700::1"] {
        assert!(passes(public, true) && !passes(public, false), "{public}");
    }
    assert!(passes("10.1.2.3", false) && passes("::ffff:10.1.2.3", true));
}

#[test]
fn a_url_is_judged_by_the_host_that_it_parses_to() {
    let guard = Guard::new(&[]);
    for url in
        ["https://2130706433/", "https://0x7f.1/", "https://[::1]/", "https://LOCALHOST/", "http://shop.example/"]
    {
        assert!(guard.check_url(url).unwrap_err().0.contains("allow_networks"), "{url}");
    }
    assert!(guard.check_url("ftp://shop.example/").is_err() && guard.check_url("shop.example").is_err());
    assert!(guard.check_url("https://shop.example/hook?x=1").is_ok());
}

#[test]
fn a_sealed_secret_opens_only_with_its_key_and_owner() {
    let [key, other] = ["ab", "cd"].map(|byte| byte.repeat(32).parse::<MasterKey>().unwrap());
    let sealed = key.seal(b"whsec_1", b"owner");
    assert_eq!(key.open(&sealed, b"owner").as_deref(), Some(&b"whsec_1"[..]));
    assert_eq!(
        [other.open(&sealed, b"owner"), key.open(&sealed, b"thief"), key.open(&[], b"owner")],
        [None, None, None]
    );
}
