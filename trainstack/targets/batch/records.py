"""Run records in a platform's table. They outlive Batch's own, which expire after a week."""

import time

from ...aws.account import account_at
from ...runner.files import Json
from ...spec import AwsPlace, RunSpec
from ..record import new_record

NO_TABLE = ("ResourceNotFoundException",)  # before a platform's first update
REFUSED = ("ConditionalCheckFailedException",)


def _texts(item: Json) -> dict[str, str]:
    return {name: value["S"] for name, value in item.items()}


class Records:
    def __init__(self, place: AwsPlace) -> None:
        self._account = account_at(place)
        self._table = place.prefix

    def _call(self, method: str, name: str, absent: tuple[str, ...] = NO_TABLE, **request: object) -> Json:
        key = {"name": {"S": name}}
        return self._account.call(f"dynamodb.{method}", absent, TableName=self._table, Key=key, **request)

    def get(self, name: str) -> dict[str, str] | None:
        return _texts(self._call("get_item", name, ConsistentRead=True).get("Item", {})) or None

    def all(self) -> list[dict[str, str]]:
        token = ("LastEvaluatedKey", "ExclusiveStartKey")
        request = {"TableName": self._table, "ConsistentRead": True, "absent": NO_TABLE}
        return [_texts(item) for item in self._account.pages("dynamodb.scan", "Items", token, **request)]

    def create(self, spec: RunSpec) -> None:
        data = {
            "name": spec.name,
            "scope": spec.scope,
            "created": repr(time.time()),
            **new_record(spec),
        }
        item = {key: {"S": value} for key, value in data.items()}
        condition = "attribute_not_exists(spec)"
        self._account.call(
            "dynamodb.put_item", REFUSED, TableName=self._table, Item=item, ConditionExpression=condition
        )

    def note(self, name: str, first_stands: bool = False, **data: str) -> None:
        """It never makes a record."""
        values = (f"if_not_exists(#{key}, :{key})" if first_stands else f":{key}" for key in data)
        self._call(
            "update_item",
            name,
            NO_TABLE + REFUSED,
            UpdateExpression="SET "
            + ", ".join(f"#{key} = {value}" for key, value in zip(data, values, strict=True)),
            ConditionExpression="attribute_exists(spec)",
            ExpressionAttributeNames={f"#{key}": key for key in data},
            ExpressionAttributeValues={f":{key}": {"S": value} for key, value in data.items()},
        )

    def delete(self, name: str) -> None:
        self._call("delete_item", name)
