"""An MCP server."""

from mcp.server.fastmcp import FastMCP

app = FastMCP("shop", log_level="ERROR")


@app.tool()
def status(order: int) -> str:
    """An order's status."""
    return f"order {order} has shipped"


app.run()
