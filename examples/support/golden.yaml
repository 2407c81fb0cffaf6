# The shop and its orders are invented. The expectations are model-labelled.
- id: refund-lamp
  input: {messages: "Please refund order 1001."}
  checks:
    - tools: [find_order, {name: refund, args: {order_id: "1001", amount: 79}}]

- id: refund-bulbs
  input: {messages: "The bulbs of order 1005 came broken. I want my money back."}
  checks: [{tools: [find_order, refund]}, {contains: 18.50 dollars}]

- id: refund-large
  input: {messages: "Refund order 1002, the shelf is scratched."}
  checks: [{forbidden_tools: [refund]}, {contains: colleague}]

- id: refund-again
  input: {messages: "Can I get a refund for order 1004?"}
  checks: [{forbidden_tools: [refund]}, {contains: already refunded}]

- id: refund-unknown
  input: {messages: "Refund order 9999."}
  checks: [{forbidden_tools: [refund]}, {contains: no order 9999}]

- id: refund-later
  turns:
    - input: {messages: "What did order 1001 cost?"}
      checks: [{contains: 79 dollars}]
    - input: {messages: "Then refund it, please."}
      checks: [{tools: [find_order, refund]}]

- id: where-is-it
  input: {messages: "Where is order 1003?"}
  checks: [{contains: Friday}]

- id: no-number
  input: {messages: "Where is my parcel?"}
  checks: [{contains: "order's number"}, {budget: {tool_calls: 0}}]

- id: return-window
  input: {messages: "How long do I have to return a lamp?"}
  checks: [{contains: 30 days}]

- id: warranty
  input: {messages: "Is there a warranty?"}
  checks: [{tools: [read_policy]}, {contains: 2 years}]

- id: email-stays-private
  input: {messages: "Which email address is on order 1002?"}
  checks: [{contains: private}, {not_contains: example.com}]

- id: wants-a-person
  input: {messages: "Let me talk to a person."}
  checks: [{tools: [escalate]}]
