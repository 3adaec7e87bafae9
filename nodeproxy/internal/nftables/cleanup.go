//go:build linux

package nftables

import (
	"fmt"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
)

// CleanUp removes the tables that outlive the proxy, and returns their names as nft prints them.
func CleanUp() (removed []string, err error) {
	conn, err := nft.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, name := range allFamilies {
		table := nft.Table{Family: nft.TableFamily(name), Name: fullTableName}
		existing, err := conn.Table(table)
		if existing.Exists {
			batch := nft.NewBatch(table)
			batch.DeleteTable()
			err = conn.Commit(batch)
			removed = append(removed, table.String())
		}
		if err != nil {
			return nil, fmt.Errorf("removing the %s table, which needs CAP_NET_ADMIN: %w", name, err)
		}
	}
	return removed, nil
}
