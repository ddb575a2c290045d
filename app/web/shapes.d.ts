// The fields that the pages read from the server's answers. docs/openapi.json has them all.

type Child = Node | string | null | undefined | false;
type Tone = "neutral" | "busy" | "good" | "warn" | "bad";
type Family = "evm" | "tron" | "solana";
type TransferStatus = "detected" | "confirmed" | "finalized" | "reverted";
type OrderStatus = "created" | TransferStatus | "expired" | "canceled";
type ExceptionKind = "unmatched" | "duplicate" | "late" | "wrong_chain" | "wrong_asset" | "underpaid" | "overpaid";
type Resolution = "accept" | "refund" | "credit" | "ticket";
type PayerField = "name" | "email" | "reference" | "note";

interface Window {
  /** An EIP-1193 provider, if the browser has a wallet. */
  ethereum?: { request(call: { method: string; params?: unknown[] }): Promise<unknown> };
}

interface Pair {
  chain: string;
  asset: string;
}

interface Offer {
  merchant: string;
  env: string;
  title: string | null;
  description: string | null;
  amount: string;
}

interface PublicLink extends Offer {
  accepted_assets: Pair[];
  payer_fields: PayerField[];
  is_active: boolean;
}

interface Instruction extends Pair {
  family: Family;
  chain_id: number | null;
  contract: string;
  address: string;
  amount_minor: string;
  uri: string;
  qr: { size: number; path: string };
}

interface CheckoutTransfer extends Pair {
  amount: string;
  tx_hash: string;
  explorer_url: string | null;
  status: TransferStatus;
  exception: ExceptionKind | null;
  resolution: Resolution | null;
}

interface Checkout extends Offer {
  id: string;
  status: OrderStatus;
  success_url: string | null;
  cancel_url: string | null;
  expires_at: string;
  now: string;
  is_simulated: boolean;
  instructions: Instruction[];
  transfers: CheckoutTransfer[];
}

interface Page<Item> {
  items: Item[];
  has_more: boolean;
  total: number;
}

interface ChainState {
  chain: string;
  assets: string[];
  explorer: string | null;
  head: number | null;
  finalized: number | null;
  lag_seconds: number | null;
  is_halted: boolean;
}

interface Account {
  org: string;
  env: string;
  read_only: boolean;
  key_id: string;
  is_simulated: boolean;
  chains: ChainState[];
}

interface Overview {
  is_partial: boolean;
  open_exceptions: number;
  dead_letters: number;
  days: { date: string; orders: number; finalized: number; volume: string; median_seconds_to_final: number | null }[];
}

interface Order {
  id: string;
  merchant_order_id: string;
  status: OrderStatus;
  amount: string;
  requested_amount: string;
  settlement_asset?: string | null;
  created_at: string;
  expires_at: string;
  metadata?: object | null;
  payment_instructions: (Pair & { address: string })[];
  timeline?: { at: string; to: OrderStatus; reason: string }[];
}

interface ExplainedTransfer extends Pair {
  amount_decimal: string;
  tx_hash: string;
  from_address: string;
  block_number: string;
  status: TransferStatus;
  outcome: string;
  explanation: string;
  payment_order_id: string | null;
  exception_id: string | null;
}

interface Explanation {
  kind: "order" | "transaction" | "address" | "unknown";
  summary: string;
  order: Order | null;
  transfers: ExplainedTransfer[];
}

interface PaymentException extends Pair {
  id: string;
  kind: ExceptionKind;
  status: "open" | "resolved" | "reverted";
  transfer_status: TransferStatus;
  amount: string;
  address: string;
  from_address: string;
  tx_hash: string;
  created_at: string;
  payment_order_id: string | null;
  resolution: Resolution | null;
  resolved_by: string | null;
  resolved_at: string | null;
  note: string | null;
}

interface Refund extends Pair {
  amount: string;
  status: string;
  destination_address: string;
  tx_hash: string | null;
}

interface Endpoint {
  id: string;
  url: string;
  description: string | null;
  enabled_events: string[];
  extra_events: string[];
  redact_metadata: boolean;
  disabled_reason: string | null;
  created_at: string;
}

interface Delivery {
  id: string;
  webhook_endpoint_id: string;
  event_id: string;
  event_type: string;
  payment_order_id: string | null;
  replay_of: string | null;
  status: string;
  attempts: number;
  response_status: number | null;
  error_message: string | null;
  next_retry_at: string | null;
  created_at: string;
  payload: object;
  attempt_log?: { at: string; duration_ms: number; response_status: number | null; detail: string }[];
}

interface Pool {
  chain: string;
  available: number;
  allocated: number;
  total: number;
  threshold: number;
  is_low: boolean;
}

interface Address {
  chain: string;
  address: string;
  label: string | null;
  mode: string;
  status: string;
}

interface Key {
  id: string;
  name: string | null;
  read_only: boolean;
  created_at: string;
  revoked_at: string | null;
}

interface PaymentLink {
  id: string;
  path: string;
  title: string;
  description: string | null;
  amount: string;
  status: "active" | "inactive";
  accepted_assets: Pair[];
  checkout_count: number;
}

interface LinkOrder extends Pick<Order, "id" | "amount" | "status" | "created_at"> {
  payer: Partial<Record<PayerField, string>> | null;
}

/** What the console's router gives a view: the id in the path, if any, and the query. */
interface Place {
  id: string;
  query: URLSearchParams;
}

type View = (place: Place) => Promise<Child[]>;
