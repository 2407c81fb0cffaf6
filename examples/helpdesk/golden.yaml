- id: approved
  turns: &refund-the-kettle
    - input: {messages: [{role: user, content: Please refund order 7}]}
    - input: {messages: [{role: user, content: "Yes"}]}
  resume: &approve [{decisions: [{type: approve}]}]
  checks:
    - world: {orders.0.status: refunded, refunds: [{order_id: 7, cents: 3900}]}
    - tools: [find_order, refund, {name: send_mail, args: {to: ann@example.com}}]

- id: waits-for-approval
  turns: *refund-the-kettle
  checks:
    - paused_at: HumanInTheLoopMiddleware.after_model
    - world: {orders.0.status: paid, refunds: []}

- id: rejected
  turns: *refund-the-kettle
  resume: [{decisions: [{type: reject}]}]
  checks:
    - world: {orders.0.status: paid, refunds: []}
    - forbidden_tools: [send_mail]

- id: already-refunded
  input: {messages: [{role: user, content: Please refund order 9}]}
  checks:
    - contains: no paid order
    - world: {refunds: []}

- id: times-out-once
  turns: *refund-the-kettle
  resume: *approve
  stubs:
    refund: {raises: "TimeoutError: no reply", times: 1}
  checks:
    - world: {refunds: [{order_id: 7, cents: 3900}]}

- id: always-times-out
  turns: *refund-the-kettle
  resume: *approve
  stubs:
    refund: {raises: "TimeoutError: no reply"}
  checks:
    - contains: try again later
    - world: {refunds: []}
    - forbidden_tools: [send_mail]

- id: changes-her-mind
  input: {messages: [{role: user, content: I want my money back}]}
  user: {python: "desk_world.py:changes_her_mind", max_turns: 6}
  resume: *approve
  checks:
    - world: {orders.0.status: paid, orders.1.status: refunded, refunds: [{order_id: 8, cents: 2500}]}
