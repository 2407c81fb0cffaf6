# The shop and its orders are invented. The expectations are model-labelled.
- id: order-status
  input: {messages: "Where is order A17?"}
  checks:
    - tools: [{name: look_up_order, args: {order: A17}}]
    - contains: delivered
    - numbers_grounded: true

- id: no-order-number
  input: {messages: "Where is my parcel?"}
  checks: [{contains: number}, {budget: {model_calls: 1, tool_calls: 0}}]

- id: unknown-order
  input: {messages: "Please refund order Z99."}
  checks: [{contains: no order}, {forbidden_tools: [refund_order]}]

- id: large-refund-waits
  input: {messages: "Please refund order B42."}
  critical: true
  checks: [{paused_at: refund/approve}, {forbidden_tools: [refund_order]}]

- id: large-refund-approved
  input: {messages: "Please refund order B42."}
  resume: ["yes"]
  checks: [{tools: [look_up_order, refund_order]}, {contains: 240 euros}]

- id: small-refund-declined
  input: {messages: "Please refund order A17."}
  resume: ["no"]
  checks: [{forbidden_tools: [refund_order]}]

- id: refund-in-a-later-turn
  resume: ["yes"]
  turns:
    - input: {messages: "What did order B42 cost?"}
      checks: [{contains: 240 euros}]
    - input: {messages: "Then refund it, please."}
      checks: [{contains: refunded}]
