//! `SHOP_SECRET=whsec_... cargo run -p stablepipe-receiver --example shop`

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    stablepipe_receiver::shop::run().await
}
